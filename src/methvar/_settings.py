"""Options that apply to every call."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """Options that apply to every call; set them on ``methvar.settings``."""

    progress: bool = True
    """Show a progress bar for steps that take over two seconds."""

    n_jobs: int | None = None
    """Threads for passes over files and counts. ``None`` uses every core that the process may run on."""


settings = Settings()
