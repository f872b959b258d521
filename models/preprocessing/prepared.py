"""What an analysis asks of joint preprocessing, and what it gets."""

from collections.abc import Mapping, Set

from msgspec import Struct, field

from p2pnode.models.options import Sign
from p2pnode.models.plan import LabelUse
from p2pnode.models.preprocessing import vocabulary
from p2pnode.models.preprocessing.columns import Category, Number
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.fitted import Encoding, Preprocessing
from p2pnode.models.preprocessing.joint_counts import JointCount


class Needs(Struct, frozen=True, kw_only=True):
    """What an analysis asks of preprocessing."""

    label: LabelUse
    encoding: Encoding
    signs: Mapping[str, Sign] = field(default_factory=dict)
    contrasts: bool = True  # a category is of use only if it has two levels
    sites_shown: bool = False  # the owners have agreed to show their own totals

    @property
    def adds_up(self) -> bool:
        return self.encoding != "raw" or not self.contrasts


class Scaled(Struct, frozen=True, kw_only=True):
    """What a fit needs of preprocessing."""

    preprocessing: Preprocessing
    rows: int
    own_rows: int
    roles: Mapping[str, Number] = {}  # such as the weights


class Prepared(Scaled, frozen=True, kw_only=True):
    test_rows: int
    counts: Mapping[str, JointCount]
    losses: Exclusions
    dropped: dict[str, str]  # column to the reason
    apart: Set[str]  # columns that may be summed alone, and not with another
    filled_in_test: dict[str, int]
    warnings: list[str]
    notes: list[str]  # for this site alone

    def report(self) -> dict[str, object]:
        """The rows and columns that were left out."""
        return self.losses.report() | {"dropped": self.dropped}

    def changes(self) -> dict[str, dict[str, int]]:
        """The cells that a model sees otherwise than they are."""
        features, label = self.preprocessing.features, self.preprocessing.label
        filled = {feature.name: self.counts[feature.name].missing for feature in features}
        folded = {
            column.name: vocabulary.folded_rows(self.counts[column.name], column.codes)
            for column in (*features, label)
            if isinstance(column, Category)
        }
        return {
            "filled": {name: rows for name, rows in filled.items() if rows},
            "filled_in_test": self.filled_in_test,
            "folded": {name: rows for name, rows in folded.items() if rows},
        }
