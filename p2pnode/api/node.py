"""A running node's parts, as the API's actions see them."""

from dataclasses import dataclass

from p2pnode.config import Config
from p2pnode.home import Home
from p2pnode.jobs.manager import Jobs
from p2pnode.jobs.sharing import Shares
from p2pnode.ledger.admission import Admissions
from p2pnode.ledger.ledger import Ledger
from p2pnode.ledger.rotating import Rotation
from p2pnode.net.network import Network


@dataclass(frozen=True)
class RunningNode:
    home: Home
    config: Config
    network: Network
    ledger: Ledger
    admissions: Admissions
    rotation: Rotation
    shares: Shares
    jobs: Jobs
