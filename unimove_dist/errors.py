"""The error that reaches users as a message instead of a traceback."""

from pydantic import ValidationError


class UserError(ValueError):
    """Something the user can fix. The message names the cause and the fix."""


def describe_invalid(error: ValidationError) -> str:
    """Name each rejected key and what is wrong with it."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {key}")
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{key}: {reason}" if key else reason)
    return "; ".join(problems)
