"""Why a peer could not be reached, in the words that `peers` and `doctor` show."""

from enum import StrEnum


class Fault(StrEnum):
    REFUSED = "connection refused: nothing listens at that address"
    TIMED_OUT = "timed out: the machine is off, or a firewall is in the way"
    UNKNOWN_HOST = "the host name does not resolve"
    LINK_LOCAL = "the host name stands for a link-local address, which is never dialled"
    NOT_A_NODE = "what answers at that address is not a p2pnode"
    REDIRECT = "the server there redirects, which is never followed: advertise the final address"
    WRONG_NETWORK = "wrong network: the node there belongs to another one"
    OTHER_VERSION = "other protocol version"
    OTHER_KEY = "another key at that address: the node there is not the one expected"
    NOT_A_MEMBER = "not a member there: this node is not admitted, or that one has yet to see it"
    BUSY = "busy: the node there has too many guests"
    PENALISED = "turned away for a while, after a breach of the protocol"
    NO_ROUTE = "no address is known, and no relay has a link to it"
    CLOSED = "the connection closed"
    SILENT = "timed out: the link went silent"
