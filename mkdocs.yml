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
  - tutorial.md
  - How-to guides:
      - Run a bandit: [agent.md, ids.md, service.md]
      - Ask a log: [evaluation.md, audit.md, effects.md]
      - Check the answers: [diagnostics.md, calibration.md, tracking.md]
      - Experiment: [simulation.md, models.md, extending.md]
  - Explanations:
      - policies.md
      - default-model.md
      - choosing-inference.md
      - non-compliant.md
      - missing-rewards.md
      - architecture.md
  - Reference: [glossary.md, api.md, gallery.md, datasets.md, performance.md, file-format.md]
