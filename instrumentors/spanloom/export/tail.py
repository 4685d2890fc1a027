"""Not built yet."""


def attach(settings: object, providers: object) -> None:
    pass
