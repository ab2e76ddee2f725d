"""Small pieces of text that every report needs."""


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counted(count: int, noun: str) -> str:
    """`1 probe`, `2 probes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
