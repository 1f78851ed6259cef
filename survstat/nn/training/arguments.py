"""Records of arguments that check themselves."""


def set_checked(record: object, **fields: object) -> None:
    """Put the checked forms of a frozen dataclass's fields in their place. It is for `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(record, name, value)
