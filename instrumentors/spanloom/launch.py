"""Runs once under zero-code launch, after every instrumentor."""


def after_instrumentors() -> None:
    pass
