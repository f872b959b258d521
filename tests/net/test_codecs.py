import random
import socket
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from nacl.signing import SigningKey

from p2pnode.errors import UserError
from p2pnode.net import wire
from p2pnode.net.address import check_address, own_address, parse_address, parse_listen
from p2pnode.net.frames import FrameKind, FrameQueue, Inbox, Outgoing, pieces_of
from p2pnode.net.gossip import Have, NewRecords
from p2pnode.net.limits import Bucket, frame_limit
from p2pnode.net.records import check_record, sign_record
from p2pnode.net.transport import Misbehaviour

KEY = SigningKey(bytes(32))
RECORD = sign_record(KEY, b"net", (3, 4), ("a.test:1", "wss://b.test/p"), (b"1" * 32, b"2" * 32))


def mutations(data, count):
    chance = random.Random(len(data))
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(changed))
            changed[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.randbytes(
                chance.choice([0, 1, 1, 1, 4])
            )
        yield bytes(changed)


@pytest.mark.parametrize(
    ("text", "usual"),
    [
        (" Node.Example.org:7400 ", "node.example.org:7400"),
        ("[2001:DB8::1]:7400", "[2001:db8::1]:7400"),
        ("wss://example.org", "wss://example.org/"),
        ("wss://example.org:443/p2p", "wss://example.org/p2p"),
        ("wss://[::1]:8443/a/b", "wss://[::1]:8443/a/b"),
        ("zürich.example:1", "xn--zrich-kva.example:1"),
    ],
)
def test_addresses_have_one_spelling(text, usual):
    assert check_address(text) == usual == check_address(usual)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("example.org", "no port"),
        ("example.org:0", "port 0"),
        ("example.org:99999", "out of range"),
        ("::1:7400", "square brackets"),
        ("https://example.org", "only scheme"),
        ("user@example.org:1", "more than a host"),
        ("a b:1", "no name"),
        ("wss://example.org/\x1b[2J", "percent-encoding"),
        ("0.0.0.0:7400", "wildcard"),
        *(
            (host + ":80", "link-local")
            for host in ["169.254.7.7", "[fe80::7]", "[::ffff:169.254.7.7]", "0xa9fe0707", "169.254.1799"]
        ),
        ("wss://169.254.7.7/x", "link-local"),
    ],
)
def test_bad_addresses_name_the_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        check_address(text)


def test_listen_addresses(monkeypatch):
    assert parse_listen(":7400") == parse_listen("0.0.0.0:7400") == ("0.0.0.0", 7400)
    assert parse_listen("[::]:0") == ("::", 0)
    for bad in ["7400", "", "wss://example.org:1", "host:port"]:
        with pytest.raises(UserError, match="HOST:PORT"):
            parse_listen(bad)
    monkeypatch.setattr(socket, "gethostname", lambda: "Ward-7")
    assert own_address("0.0.0.0", 5) == own_address("::", 5) == "ward-7:5"
    assert own_address("::1", 5) == "[::1]:5"


@given(st.text("[]:af019.%/ü", max_size=12), st.sampled_from(["{}", "{}:80", "wss://{}"]))
def test_any_text_is_an_address_or_a_clear_error(text, form):
    with suppress(UserError):
        address = parse_address(form.format(text))
        assert parse_address(str(address)) == address


def test_reading_addresses_does_not_load_the_web_library():
    code = "import sys, p2pnode.net.address, p2pnode.net.faults; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xdd\xff\xff\xff\xff",  # an array that claims four billion items
        b"\xc6\xff\xff\xff\xff",
        b"\x91" * 100_000,
        b"\x81\x80\x00",  # a map as a key
        b"\x81\x92\x01\x02\x00",  # an array as a key, whose hash a peer could choose
        b"\x90\x00",
        msgpack.packb(msgpack.ExtType(1, b"x")),
        msgpack.packb([[0] * 1000] * 1001),
    ],
    ids=range(9),
)
def test_hostile_messagepack_is_misbehaviour(data):
    with pytest.raises(Misbehaviour):
        wire.decode(data, object)


def test_nested_false_lengths_allocate_nothing():
    data = (b"\xdd" + (900_000).to_bytes(4)) * 20 + bytes(1_000_000)
    tracemalloc.start()
    with pytest.raises(Misbehaviour):
        wire.decode(data, object)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_text_does_not_pass_for_bytes():
    with pytest.raises(Misbehaviour):
        wire.decode(wire.encode("YQ=="), bytes)


def test_fuzzed_gossip_is_refused_or_is_what_was_signed():
    refused = 0
    for data in mutations(wire.encode(NewRecords((RECORD,))), 3000):
        try:
            message = wire.decode(data, Have | NewRecords)
            for record in getattr(message, "records", ()):
                check_record(record, b"net")
                assert record == RECORD
        except Misbehaviour:
            refused += 1
    assert refused > 2500


def test_a_record_is_bound_to_its_network_and_holds_no_link_local_address():
    check_record(RECORD, b"net")
    with pytest.raises(Misbehaviour, match="signature"):
        check_record(RECORD, b"other")
    with pytest.raises(Misbehaviour, match="signature"):
        check_record(replace(RECORD, version=(4, 3)), b"net")
    with pytest.raises(Misbehaviour, match="may not be dialled"):
        check_record(sign_record(KEY, b"net", (1, 1), ("169.254.7.7:80",), ()), b"net")


def drain(queue, chunk):
    inbox = Inbox()
    while queue:
        frame = queue.frame(chunk)
        assert len(frame) + 16 <= frame_limit(chunk)
        for piece in pieces_of(frame):
            if (whole := inbox.add(piece)) is not None:
                yield piece.topic, whole


@given(
    st.lists(st.tuples(st.sampled_from([b"a", b"b", b"c" * 64]), st.binary(max_size=300))),
    st.integers(1, 9000),
)
def test_messages_arrive_whole_and_in_order_by_topic(messages, chunk):
    queue = FrameQueue()
    for number, (topic, payload) in enumerate(messages):
        queue.add(topic, Outgoing(FrameKind.MESSAGE, number, topic, payload))
    assert sorted(drain(queue, chunk), key=lambda each: each[0]) == sorted(messages, key=lambda each: each[0])
    assert queue.queued == 0


def test_a_vote_waits_for_one_chunk_of_bulk_and_a_heartbeat_for_none():
    queue = FrameQueue()
    queue.add(b"bulk", Outgoing(FrameKind.MESSAGE, 0, b"bulk", bytes(100_000)))
    queue.add(b"vote", Outgoing(FrameKind.MESSAGE, 1, b"vote", b"yes"))
    queue.signal(FrameKind.BEAT)
    pieces = [piece for _ in range(2) for piece in pieces_of(queue.frame(1000))]
    assert [(piece.kind, piece.topic) for piece in pieces] == [
        (FrameKind.BEAT, b""),
        (FrameKind.MESSAGE, b"bulk"),
        (FrameKind.MESSAGE, b"vote"),
    ]


def test_fuzzed_frames_raise_only_misbehaviour():
    queue = FrameQueue()
    queue.add(1, Outgoing(FrameKind.MESSAGE, 1, b"a", b"short"))
    queue.add(2, Outgoing(FrameKind.ANSWER, 2, b"", b"answer"))
    refused = 0
    for frame in mutations(queue.frame(1000), 5000):
        inbox = Inbox()
        try:
            for piece in pieces_of(frame):
                whole = inbox.add(piece)
                assert whole is None or len(whole) == piece.size
        except Misbehaviour:
            refused += 1
    assert refused > 2500


def test_a_bucket_allows_its_burst_and_then_its_rate():
    bucket = Bucket(rate=10, burst=20, now=0)
    assert bucket.spend(20, now=0) == 0
    assert bucket.spend(5, now=0) == 0.5
    assert bucket.spend(20, now=1000) == 0
    assert bucket.spend(1, now=1000) > 0
