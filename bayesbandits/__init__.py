"""Bayesian contextual bandits whose actions get overridden and whose rewards go missing."""

from bayesbandits import datasets, envs, inference, models
from bayesbandits.agent.agent import Agent
from bayesbandits.agent.decision import Decision, Decisions
from bayesbandits.agent.storage.container import FileError
from bayesbandits.data.actions import BLOCKED, UNKNOWN
from bayesbandits.diagnostics.comparison import compare_inference
from bayesbandits.diagnostics.conformance import check
from bayesbandits.diagnostics.diagnosis import diagnose
from bayesbandits.diagnostics.sbc.calibrate import calibrate
from bayesbandits.diagnostics.tracking.track import track
from bayesbandits.envs.base import Env
from bayesbandits.evaluation.auditing.audit import audit
from bayesbandits.evaluation.auditing.report import Audit
from bayesbandits.evaluation.effect import Effect, effect
from bayesbandits.evaluation.evaluate import evaluate
from bayesbandits.evaluation.result import Evaluation
from bayesbandits.inference.base import Inference
from bayesbandits.inference.batch import fit
from bayesbandits.inference.methods.auto import Auto
from bayesbandits.inference.methods.bootstrap import Bootstrap
from bayesbandits.inference.methods.closed_form import ClosedForm
from bayesbandits.inference.methods.ep import EP
from bayesbandits.inference.methods.gram import Gram
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.methods.langevin import Langevin
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.inference.methods.mcmc import MCMC
from bayesbandits.inference.methods.pathfinder import Pathfinder
from bayesbandits.inference.methods.smc import SMC
from bayesbandits.inference.methods.svi import SVI
from bayesbandits.inference.methods.tempered import Tempered
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.binding import ModelError
from bayesbandits.policies.compts import CompTS
from bayesbandits.policies.compucb import CompUCB
from bayesbandits.policies.greedy import Greedy
from bayesbandits.policies.lints import LinTS
from bayesbandits.policies.linucb import LinUCB
from bayesbandits.policies.projected import Projected
from bayesbandits.policies.published.ensemble import EnsembleNN
from bayesbandits.policies.published.guarantee import regret_bound
from bayesbandits.policies.published.mlinucb import MLinUCB
from bayesbandits.policies.uniform import Uniform
from bayesbandits.simulation.simulate import simulate

__all__ = [
    "BLOCKED",
    "EP",
    "HMC",
    "MCMC",
    "SMC",
    "SVI",
    "UNKNOWN",
    "Agent",
    "Audit",
    "Auto",
    "Bootstrap",
    "ClosedForm",
    "CompTS",
    "CompUCB",
    "Decision",
    "Decisions",
    "Effect",
    "EnsembleNN",
    "Env",
    "Evaluation",
    "FileError",
    "Gram",
    "Greedy",
    "Inference",
    "Langevin",
    "Laplace",
    "LinTS",
    "LinUCB",
    "MLinUCB",
    "ModelError",
    "Pathfinder",
    "Posterior",
    "Projected",
    "Tempered",
    "Uniform",
    "audit",
    "calibrate",
    "check",
    "compare_inference",
    "datasets",
    "diagnose",
    "effect",
    "envs",
    "evaluate",
    "fit",
    "inference",
    "models",
    "regret_bound",
    "simulate",
    "track",
]
