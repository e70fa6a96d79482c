"""A picture of a Snake board."""

import numpy as np
from numpy.typing import ArrayLike

from jaxlife.games.snake.observations import BODY, FOOD, HEAD, OBSTACLE, POISON

PICTURE_SIDE = 300
BACKGROUND = (246, 246, 242)
COLOURS = {HEAD: (15, 70, 220), FOOD: (220, 40, 40), OBSTACLE: (70, 70, 78), POISON: (160, 50, 200)}
BODY_SHADES = np.linspace((170, 220, 150), (10, 100, 50), 16).astype(np.uint8)  # tail to neck


def draw_snake(board: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order` counts the body's cells from 0 at the tail: neighbours in it are drawn joined."""
    scale = max(4, PICTURE_SIDE // len(board))
    gap = max(1, scale // 7)
    picture = np.full((len(board) * scale, len(board) * scale, 3), BACKGROUND, np.uint8)

    def fill(a: np.ndarray, b: np.ndarray, colour: ArrayLike, inset: int) -> None:
        top, left = np.minimum(a, b) * scale + inset
        bottom, right = (np.maximum(a, b) + 1) * scale - inset
        picture[top:bottom, left:right] = colour

    snake = np.argwhere((board == BODY) | (board == HEAD))
    snake = snake[np.argsort(order[tuple(snake.T)])]
    for index in range(len(snake) - 1):
        shade = BODY_SHADES[index * len(BODY_SHADES) // len(snake)]
        fill(snake[index], snake[index + 1], shade, gap)
    for code, colour in COLOURS.items():
        for cell in np.argwhere(board == code):
            fill(cell, cell, colour, 0 if code == OBSTACLE else gap)
    return picture
