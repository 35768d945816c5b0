"""Refusing at once to run in a forked process, where JAX hangs and copies issue the same ids."""

import os


class Process:
    """How many forks lie behind this process, and whether an agent had run before any of them."""

    count, has_run, is_stuck = 0, False, False

    @classmethod
    def forked(cls) -> None:
        """Note a fork, in the child."""
        cls.count, cls.is_stuck = cls.count + 1, cls.has_run


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Process.forked)


def before_running() -> None:
    """Note that JAX is about to run, or refuse if it would hang."""
    if Process.is_stuck:
        raise error()
    Process.has_run = True


def error() -> RuntimeError:
    """The refusal."""
    return RuntimeError(
        "This process was forked after an agent was made. JAX does not survive a fork, and copies "
        "would issue the same ids. Make or load agents only after forking, with Agent.load(path, "
        "worker=True), or start processes with multiprocessing.get_context('spawn')."
    )
