import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.signing import SigningKey

from p2pnode.mpc.sodium import AEGIS, CHACHA
from p2pnode.net import handshake
from p2pnode.net.handshake import GreetingRefused, Initiator, Listener
from p2pnode.net.transport import Unreachable

ALICE, BOB, EVE = (SigningKey(bytes([seed]) * 32) for seed in (1, 2, 3))


def identity(key):
    return bytes(key.verify_key)


def shake(change=lambda step, message: message):
    initiator, listener = Initiator(ALICE, b"net"), Listener(BOB, b"net")
    reply = listener.reply(change(0, initiator.greet()))
    at_alice, proof = initiator.finish(change(1, reply), identity(BOB))
    return at_alice, listener.finish(change(2, proof))


def transcript():
    messages = []
    shake(lambda _, message: messages.append(message) or message)
    return messages


def test_both_ends_learn_the_other_and_share_keys():
    alice, bob = shake()
    assert (alice.peer, bob.peer) == (identity(BOB), identity(ALICE))
    assert alice.transcript == bob.transcript != shake()[0].transcript
    assert bob.cipher.open(alice.cipher.seal(b"there")) == b"there"
    assert alice.cipher.open(bob.cipher.seal(b"back")) == b"back"


def test_an_onlooker_sees_no_identity():
    seen = b"".join(transcript())
    assert identity(ALICE) not in seen and identity(BOB) not in seen


def test_every_changed_byte_fails_the_handshake():
    for step, message in enumerate(transcript()):
        for position in range(len(message)):

            def flip(at, data, step=step, position=position):
                return (
                    data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
                    if at == step
                    else data
                )

            with pytest.raises(Unreachable):
                shake(flip)


@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_message_of_an_earlier_handshake_fails(step):
    old = transcript()
    with pytest.raises(Unreachable):
        shake(lambda at, message: old[at] if at == step else message)


@given(st.integers(0, 2), st.integers(0, 150), st.binary(max_size=150))
def test_garbage_is_refused(step, keep, garbage):
    with pytest.raises(Unreachable):
        shake(
            lambda at, message: message[: min(keep, len(message) - 20)] + garbage if at == step else message
        )


def test_a_key_of_small_order_is_refused():
    initiator = Initiator(ALICE, b"net")
    with pytest.raises(Unreachable):
        Listener(BOB, b"net").reply(initiator._greeting(bytes(32)))


def test_a_proof_cannot_be_passed_on_by_a_node_in_the_middle():
    alice, eve_listens = Initiator(ALICE, b"net"), Listener(EVE, b"net")
    _, proof = alice.finish(eve_listens.reply(alice.greet()), identity(EVE))
    stolen = eve_listens._cipher.open(proof)

    eve_dials, bob = Initiator(EVE, b"net"), Listener(BOB, b"net")
    eve_dials._agree(bob.reply(eve_dials.greet())[1:33], dialler=True)
    with pytest.raises(Unreachable, match="prove its identity"):
        bob.finish(eve_dials._cipher.seal(stolen))


def test_another_key_is_named():
    initiator = Initiator(ALICE, b"net")
    with pytest.raises(Unreachable, match="another key"):
        initiator.finish(Listener(EVE, b"net").reply(initiator.greet()), identity(BOB))


def test_another_network_is_named_at_both_ends():
    initiator = Initiator(ALICE, b"net")
    with pytest.raises(GreetingRefused, match="wrong network") as refusal:
        Listener(BOB, b"other").reply(initiator.greet())
    with pytest.raises(Unreachable, match="wrong network"):
        initiator.finish(refusal.value.reply, None)


def test_another_version_says_who_must_upgrade(monkeypatch):
    initiator = Initiator(ALICE, b"net")
    greeting = initiator.greet()
    with monkeypatch.context() as newer, pytest.raises(GreetingRefused) as refusal:
        newer.setattr(handshake, "PROTOCOL_VERSION", 2)
        Listener(BOB, b"net").reply(greeting)
    with pytest.raises(Unreachable, match="2 there, 1 here; upgrade p2pnode on this node"):
        initiator.finish(refusal.value.reply, None)


@pytest.mark.parametrize("attack", ["tampered", "replayed", "reflected", "skipped", "short"])
def test_a_frame_opens_once_in_its_place(attack):
    alice, bob = shake()
    first, second, third = (alice.cipher.seal(b"frame") for _ in range(3))
    assert bob.cipher.open(first) == b"frame"
    bob.cipher.seal(b"frame")  # so that the reflected frame has the nonce that is due
    bad = {
        "tampered": bytes([second[0] ^ 1]) + second[1:],
        "replayed": first,
        "reflected": bob.cipher.seal(b"frame"),
        "skipped": third,
        "short": second[:5],
    }
    with pytest.raises(Unreachable):
        bob.cipher.open(bad[attack])


@pytest.mark.parametrize(("alice", "bob"), [(False, False), (False, True), (True, False), (True, True)])
def test_the_quick_cipher_needs_aes_at_both_ends(monkeypatch, alice, bob):
    monkeypatch.setattr(handshake, "HAS_AES", alice)
    initiator = Initiator(ALICE, b"net")
    monkeypatch.setattr(handshake, "HAS_AES", bob)
    listener = Listener(BOB, b"net")
    at_alice, proof = initiator.finish(listener.reply(initiator.greet()), identity(BOB))
    at_bob = listener.finish(proof)
    assert at_alice.cipher.aead is at_bob.cipher.aead is (AEGIS if alice and bob else CHACHA)
    assert at_bob.cipher.open(at_alice.cipher.seal(b"there")) == b"there"


def test_nobody_on_the_path_can_choose_the_cipher():
    """Not even with the network id, and so a right tag for the changed key."""
    initiator, listener = Initiator(ALICE, b"net"), Listener(BOB, b"net")
    key = initiator._public
    reply = listener.reply(initiator._greeting(key[:-1] + bytes([key[-1] ^ 0x80])))
    with pytest.raises(Unreachable):
        initiator.finish(reply, identity(BOB))
