"""Not traced yet."""


def install(patcher: object, tracing: object) -> None:
    pass
