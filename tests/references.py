"""Both games in plain NumPy, written from the rules and sharing no code with the package."""

from collections import deque

import numpy as np


def life_generation(board, born=(3,), survives=(2, 3)):
    shifts = [(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if (r, c) != (0, 0)]
    counts = sum(np.roll(board.astype(int), shift, (0, 1)) for shift in shifts)
    return np.where(board, np.isin(counts, survives), np.isin(counts, born)).astype(np.uint8)


def centre(board, side):
    start = (len(board) - side) // 2
    return board[start : start + side, start : start + side]


class Life:
    def __init__(self, board, community=4, sight=20, limit=500, horizon=500):
        self.board, self.t = np.array(board), 0
        self.community, self.sight, self.limit, self.horizon = community, sight, limit, horizon

    def observation(self):
        return centre(self.board, self.sight)

    def step(self, action):
        centre(self.board, self.community)[divmod(action, self.community)] ^= 1
        self.board = life_generation(self.board)
        self.t += 1
        alive = int(centre(self.board, self.community).sum())
        reward = alive or -(self.community**2) * self.horizon / (1 + self.t)
        return reward, alive == 0, self.t >= self.limit


CLOCKWISE = [(-1, 0), (0, 1), (1, 0), (0, -1)]
REWARDS = {
    "food_reward": 10,
    "wall_reward": -5,
    "body_reward": -5,
    "timer_reward": -5,
    "poison_reward": -10,
    "survival_reward": 0,
    "approach_reward": 0,
    "retreat_reward": 0,
}


def distance(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


class Snake:
    """Chance is left to the caller, who says where each item appears; that is checked here."""

    def __init__(self, size, items, obstacles=(), foods=1, grow_at=(), timer=100, **rewards):
        self.size, self.foods, self.grow_at, self.timer = size, foods, grow_at, timer
        self.rewards = REWARDS | rewards
        self.body = deque([(size // 2, size // 2)])  # head first
        self.direction, self.t, self.score, self.best = (0, 1), 0, 0, 0
        self.obstacles, self.items = set(obstacles), []
        assert self.body[0] not in self.obstacles
        for item in items:
            assert item in self.free_cells()
            self.items.append(item)

    def is_wall(self, cell):
        closed = sum(self.best < score for score in self.grow_at)
        return cell in self.obstacles or not all(closed <= x < self.size - closed for x in cell)

    def is_blocked(self, cell):
        return self.is_wall(cell) or cell in self.body

    def free_cells(self):
        return {c for c in np.ndindex(self.size, self.size) if not self.is_blocked(c)} - set(
            self.items
        )

    def turned(self, action):
        return CLOCKWISE[(CLOCKWISE.index(self.direction) + (0, 1, -1)[action]) % 4]

    def ahead(self, action):
        return tuple(h + d for h, d in zip(self.body[0], self.turned(action), strict=True))

    def food(self):
        foods = [food for food in self.items[: self.foods] if food]
        return min(foods, key=lambda food: distance(food, self.body[0]), default=self.body[0])

    def step(self, action, place):
        """Returns the reward and the cause. `place(index)` is where that item reappears."""
        self.t += 1
        cell, food, old_head = self.ahead(action), self.food(), self.body[0]
        for cause, happened in (
            ("wall", self.is_wall(cell)),
            ("body", cell in self.body),
            ("timer", self.t > self.timer * (len(self.body) + 1)),
        ):
            if happened:
                return self.rewards[f"{cause}_reward"], cause
        self.direction = self.turned(action)
        self.body.appendleft(cell)
        index = self.items.index(cell) if cell in self.items else None
        if index is not None and index < self.foods:
            self.score += 1
            reward = self.rewards["food_reward"]
        else:
            self.body.pop()
            closer = distance(cell, food) < distance(old_head, food)
            reward = self.rewards["approach_reward" if closer else "retreat_reward"]
            if index is not None:
                self.score -= 1
                reward += self.rewards["poison_reward"]
        self.best = max(self.best, self.score)
        if index is not None:
            assert place(index) in (self.free_cells() or {None})
            self.items[index] = place(index)
        return reward + self.rewards["survival_reward"], "none" if any(
            self.items[: self.foods]
        ) else "win"

    def board(self):
        board = np.zeros((self.size, self.size), np.uint8)
        for cell in np.ndindex(board.shape):
            board[cell] = 4 if self.is_wall(cell) else cell in self.body
        board[self.body[0]] = 2
        for index, item in enumerate(self.items):
            if item:
                board[item] = 3 if index < self.foods else 5
        return board

    def _around(self, food):
        dangers = [self.is_blocked(self.ahead(action)) for action in range(3)]
        headings = [self.direction == d for d in ((0, -1), (0, 1), (-1, 0), (1, 0))]
        poisons = self.items[self.foods :]
        return dangers + headings + food + [self.ahead(a) in poisons for a in range(3) if poisons]

    def features(self):
        (row, column), food = self.body[0], self.food()
        return self._around([food[1] < column, food[1] > column, food[0] < row, food[0] > row])

    def coordinates(self):
        return self._around([*self.body[0], *self.food()])

    def grid(self):
        board, behind = self.board(), np.zeros((self.size, self.size), bool)
        behind[tuple(np.subtract(self.body[0], self.direction))] = True
        planes = [np.isin(board, (1, 2, 4)), board == 2, behind, board == 3]
        return np.stack(planes + [board == 5] * (len(self.items) > self.foods), -1)

    def wait(self, cell):
        return len(self.body) - self.body.index(cell)

    def local(self, window):
        head, forward, right = (
            np.array(self.body[0]),
            np.array(self.direction),
            np.array(self.turned(1)),
        )

        def square(side):
            span = range(-(side // 2), side // 2 + 1)
            return [tuple((head - r * forward + c * right).tolist()) for r in span for c in span]

        length, values = len(self.body), []
        for cell in square(window):
            in_body = cell in self.body
            values.append(0.5 + 0.5 * self.wait(cell) / length if in_body else self.is_wall(cell))
        directions = [forward, right, -forward, -right]
        successor = dict(zip(list(self.body)[1:], self.body, strict=False))
        for direction in directions:
            values += [successor.get(cell) == tuple(cell + direction) for cell in square(5)]
        if self.foods > 1:
            values += [cell in self.items[: self.foods] for cell in square(window)]
        if len(self.items) > self.foods:
            values += [cell in self.items[self.foods :] for cell in square(window)]
        food, tail = (
            [max(0, (x - head) @ d) for d in directions] for x in (self.food(), self.body[-1])
        )
        values += [x and 0.5 + 0.5 * x / self.size for x in food] + [x / self.size for x in tail]
        values += [self.cells_to_the_wall(d) / self.size for d in directions]
        values += [length / self.size**2, min(1, self.t / (self.timer * (length + 1)))]
        return 255 * np.array(values, float)

    def overview(self):
        head, forward, right = map(np.array, (self.body[0], self.direction, self.turned(1)))
        edges = [-8, -5, -3, -1, 2, 4, 6, 9]
        free = np.zeros((9, 9))
        for cell in np.ndindex(self.size, self.size):
            bands = np.digitize([(head - cell) @ forward, (cell - head) @ right], edges)
            free[tuple(bands)] += not self.is_blocked(cell)
        outer = max(1, self.size - 9)
        widths = [outer, 3, 2, 2, 3, 2, 2, 3, outer]
        return 255 * (free / np.outer(widths, widths)).ravel()

    def parity(self):
        forward, right = np.array(self.direction), np.array(self.turned(1))
        return [255 * (self.cells_to_the_wall(d) % 2) for d in (forward, right, -forward, -right)]

    def cells_to_the_wall(self, direction):
        cells = (tuple(self.body[0] + n * direction) for n in range(1, self.size))
        return sum(not self.is_wall(c) or self._is_open_obstacle(c) for c in cells)

    def follows_street(self, direction):
        row, column = self.body[0]
        return direction in ((0, -1 if row % 2 else 1), (1 if column % 2 else -1, 0))

    def streets(self, window):
        local, head, right = list(self.local(window)), self.body[0], self.turned(1)
        seen, rest = local[: window**2], local[window**2 + 100 :]
        span = range(-(window // 2), window // 2 + 1)
        cells = [
            np.array(head) - r * np.array(self.direction) + c * np.array(right)
            for r in span
            for c in span
        ]
        food = [255 * (tuple(cell) == self.items[0]) for cell in cells] * (self.foods == 1)
        start = CLOCKWISE.index(self.direction)
        signs = [255 * self.follows_street(CLOCKWISE[(start + turn) % 4]) for turn in range(4)]
        return np.array(seen + food + rest + signs)

    def _is_open_obstacle(self, cell):
        closed = sum(self.best < score for score in self.grow_at)
        return cell in self.obstacles and all(closed <= x < self.size - closed for x in cell)

    def lookahead(self, window):
        cells, facts = self.size**2, []
        free = sum(not self.is_blocked(cell) for cell in np.ndindex(self.size, self.size))
        for action in range(3):
            region, todo, wait = set(), [self.ahead(action)], cells + 1
            while todo:
                cell = todo.pop()
                if cell in self.body and region:
                    wait = min(wait, self.wait(cell))
                elif cell not in region and not self.is_blocked(cell):
                    region.add(cell)
                    todo += [(cell[0] + r, cell[1] + c) for r, c in CLOCKWISE]
            area = len(region)
            sizes = [area / max(free, 1), np.log1p(area) / np.log1p(cells)]
            facts.append(
                [*sizes, wait == 1, self.food() in region, area >= wait, area / (area + wait)]
            )
        return np.concatenate([self.local(window), 255 * np.array(facts).T.ravel()])
