"""A picture of a Life board."""

import numpy as np

from jaxlife.games.life.settings import LifeSettings

PICTURE_SIDE = 300
# The colours of a dead and a live cell.
OUTSIDE = np.array([(255, 255, 255), (175, 180, 188)], np.uint8)
IN_SIGHT = np.array([(228, 245, 230), (30, 125, 60)], np.uint8)
IN_COMMUNITY = np.array([(255, 215, 212), (205, 35, 35)], np.uint8)
FLIPPED = np.array([(130, 180, 255), (15, 70, 220)], np.uint8)
PICTURE_KEY = {"community": IN_COMMUNITY[1], "sight window": IN_SIGHT[1], "action": FLIPPED[1]}


def draw_life(
    board: np.ndarray, settings: LifeSettings, flipped: tuple[int, int] | None
) -> np.ndarray:
    """The sight window in green, the community in red and the cell about to flip in blue."""
    picture = OUTSIDE[board]
    for side, colours in ((settings.sight, IN_SIGHT), (settings.community, IN_COMMUNITY)):
        span = slice((settings.size - side) // 2, (settings.size - side) // 2 + side)
        picture[span, span] = colours[board[span, span]]
    if flipped is not None:
        picture[flipped] = FLIPPED[board[flipped]]
    scale = max(1, PICTURE_SIDE // settings.size)
    return picture.repeat(scale, 0).repeat(scale, 1)
