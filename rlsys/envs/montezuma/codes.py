"""An observation for the whole game: hashed views of memory, each a row's number in a table."""

CODE_COUNTS = (4096,)


def codes(ram: bytes) -> list[int]:
    return [0]
