"""Refusing at once to run in a forked process, where JAX hangs and copies issue the same ids."""

import os

from bayesbandits._backend import has_started


class Process:
    """How many forks lie behind this process, and whether JAX had started before the last."""

    count, is_stuck = 0, False

    @classmethod
    def forked(cls) -> None:
        """Note a fork, in the child."""
        cls.count, cls.is_stuck = cls.count + 1, has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Process.forked)


def error() -> RuntimeError:
    """The refusal."""
    return RuntimeError(
        "This process was forked after an agent was made or JAX was used. JAX does not survive a "
        "fork, and copies would issue the same ids. Make or load agents only after forking, with "
        "Agent.load(path, worker=True), or start processes by multiprocessing.get_context('spawn')."
    )
