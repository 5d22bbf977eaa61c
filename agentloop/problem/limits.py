"""How large a task may be. Beyond these it is refused at once, instead of after minutes of algebra."""

TASK_BYTES = 200_000
FILE_BYTES = 20_000_000
EXPRESSION_CHARACTERS = 10_000
NESTING = 32
EXPRESSION_DEPTH = 64
"""Levels of an expression once its functions and derivatives are written out."""
EXPRESSION_NODES = 10_000
DERIVATIVE_ORDER = 8
EXPONENT = 1000
MAGNITUDE = 1e300
COORDINATES = 32
FIELDS = 32
POLYGON_VERTICES = 500
MATERIALS = 32
TABLE_ARGUMENTS = 3
