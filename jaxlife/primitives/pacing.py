"""Python hears Ctrl-C only between compiled calls, so each call should be short."""

CALL_SECONDS = 1.0


class Pacer:
    """Learns how many rounds of a loop fit in one call. No result may depend on that number."""

    def __init__(self) -> None:
        self.rounds = 1

    def note(self, rounds: int, seconds: float) -> None:
        fitting = int(rounds * CALL_SECONDS / max(seconds, 1e-6))
        self.rounds = max(1, min(fitting, 8 * self.rounds, 2**30))
