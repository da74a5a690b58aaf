"""The least time that a launch could take on a card, from the card's data sheet."""

from dataclasses import dataclass

from .machine_code import Instructions

OPERATIONS_PER_HMMA = 2 * 16 * 8 * 16
# A multiprocessor's warp instructions in each cycle.
SPECIAL_RATE, ISSUE_RATE = 0.5, 4


@dataclass(frozen=True)
class Card:
    name: str
    bytes_per_second: float
    operations_per_second: float  # dense bf16, summed in f32
    cycles_per_second: float  # of all multiprocessors


CARDS = (
    Card("3090", 0.94e12, 71e12, 82 * 1.70e9),
    Card("4090", 1.01e12, 165e12, 128 * 2.52e9),
    Card("H100", 3.35e12, 989e12, 132 * 1.83e9),
)


def bound(card: Card, moved_bytes: float, code: Instructions) -> tuple[float, str]:
    """The seconds, and the first letter of what sets them."""
    return max(
        (moved_bytes / card.bytes_per_second, "b"),
        (code.tensor * OPERATIONS_PER_HMMA / card.operations_per_second, "t"),
        (code.special / SPECIAL_RATE / card.cycles_per_second, "s"),
        ((code.tensor + code.special + code.other) / ISSUE_RATE / card.cycles_per_second, "i"),
    )
