"""Other tools' circuits. Only the subpackages import an optional package."""
