site_name: bayesbandits
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.superfences]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - Run a bandit: [agent.md, service.md, policies.md, default-model.md, models.md]
  - Ask a log: [evaluation.md, audit.md, effects.md]
  - Trust it: [diagnostics.md, calibration.md, tracking.md, choosing-inference.md]
  - Experiment: [simulation.md, datasets.md, gallery.md, extending.md]
  - The papers: [non-compliant.md, missing-rewards.md]
  - Reference: [performance.md, api.md, file-format.md, architecture.md]
