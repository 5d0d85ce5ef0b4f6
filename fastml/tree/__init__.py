"""Decision trees with exact splits."""

__all__: list[str] = []
