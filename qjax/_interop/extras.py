"""The error for an optional package that is missing."""

import importlib.util


def require(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"This needs the package {package}, which is not installed. Install qjax's extra "
            f"'{extra}' (pip install '.[{extra}]' in its folder), or run pip install {package}.",
            name=package,
        )
