"""Studies of accuracy and error rates. Each module has `main(out: Path, quick: bool)`."""
