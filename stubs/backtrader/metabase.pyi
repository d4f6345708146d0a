from typing import Any

class MetaParams(type):
    def donew(cls, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]: ...
    def doinit(
        cls, _obj: Any, /, *args: Any, **kwargs: Any
    ) -> tuple[Any, tuple[Any, ...], dict[str, Any]]: ...

class ParamsBase(metaclass=MetaParams):
    params: Any
    p: Any
    def __init__(self, *args: Any, **params: Any) -> None: ...
