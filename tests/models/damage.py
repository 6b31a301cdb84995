"""What a full disk, an interrupted copy or a failing drive does to a file."""


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero(path):
    """Keeps the size and the header, so that the file may still parse."""
    content, quarter = path.read_bytes(), path.stat().st_size // 4
    path.write_bytes(content[: 2 * quarter] + bytes(quarter) + content[3 * quarter :])


DAMAGE = [truncate, zero]
