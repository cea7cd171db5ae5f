"""What a plot shows: its dots by colour, and its pixels."""

import numpy as np
from matplotlib.colors import to_rgba


def dots(ax, color=None):
    """Return the sorted positions of the first cloud's dots, or of those in one colour."""
    cloud = ax.collections[0]
    positions = np.asarray(cloud.get_offsets())
    if color is not None:
        faces = np.broadcast_to(cloud.get_facecolors(), (len(positions), 4))
        positions = positions[(faces == to_rgba(color)).all(axis=1)]
    return in_order(positions)


def in_order(positions):
    positions = np.asarray(positions, float)
    return positions[np.lexsort(positions.T)]


def pixels(ax, x, y, dpi=100):
    """Render the figure, and return the RGB values between these pairs of data coordinates."""
    figure = ax.get_figure()
    figure.set_dpi(dpi)
    figure.canvas.draw()
    picture = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    (left, bottom), (right, top) = np.sort(ax.transData.transform(np.column_stack([x, y])), axis=0).astype(int)
    return picture[bottom + 2 : top - 1, left + 2 : right - 1].reshape(-1, 3)


def shades(rgb, colormap):
    """Read the pixels that are not blank back from a colour scale."""
    rgb, scale = rgb[rgb.min(axis=1) < 0.97], colormap(np.linspace(0, 1, 101))[:, :3]
    return np.abs(rgb[:, None] - scale).sum(axis=2).argmin(axis=1) / 100
