"""Makes an account a labeler: writes its declaration, and the two entries of its DID document."""

from collections.abc import Callable

import orjson
from yarl import URL

from streams.atproto.addresses import may_request
from streams.atproto.identity import Identity
from streams.atproto.session import Session
from streams.errors import Misconfigured
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.declaration import DECLARATION, effective_values, merged

LogIn = Callable[[Identity], Session]


async def declare(account: LabelerAccount, log_in: LogIn) -> str:
    identity, existing = await account.look_up()
    before = effective_values(existing.value) if existing else []
    if not (missing := [val for val in account.values() if val not in before]):
        return "The declaration already has every label of the policy and the heads."
    put = {
        "repo": account.did,
        "collection": DECLARATION,
        "rkey": "self",
        "record": merged(existing and existing.value, account.values()),
        "swapRecord": existing and existing.cid,  # So that someone else's change is not undone.
    }
    log_in(identity).call("com.atproto.repo.putRecord", put)
    await account.look_up()
    return f"Declared {', '.join(missing)}."


async def register(
    account: LabelerAccount,
    log_in: LogIn,
    endpoint: str | None,
    token: str | None,
    replace: bool,
) -> str:
    """Put the newest key and the endpoint in the DID document."""
    if account.through_ozone:
        raise Misconfigured(
            "Ozone has its own key and endpoint; with the setting ozone, only declare is needed"
        )
    keys = [key.public for key in account.own_keys()]
    identity = await account.client.identity(account.did)
    endpoint = _checked(endpoint or identity.endpoint, account.client.allow_loopback)
    if (identity.label_key, identity.endpoint) == (keys[-1], endpoint):
        await account.look_up()
        return "The DID document already names this key and endpoint."
    if not replace and (identity.label_key not in (None, *keys) or identity.endpoint not in (None, endpoint)):
        raise Misconfigured(
            f"{account.did} is already a labeler, with {identity.label_key} at {identity.endpoint};"
            " --replace takes it over, and labels from there then stop counting"
        )
    if account.did.startswith("did:web:"):
        return _for_did_web(account.did, keys[-1], endpoint)
    session = log_in(identity)
    if not token:
        session.call("com.atproto.identity.requestPlcOperationSignature")
        return "The PDS has emailed a code to the account. Run this again with --token CODE."
    current = await account.client.plc_data(account.did)
    service = {"type": "AtprotoLabeler", "endpoint": endpoint}
    change = {  # Each of the two maps replaces the old one whole.
        "token": token.strip(),
        "verificationMethods": current["verificationMethods"] | {"atproto_label": keys[-1]},
        "services": current["services"] | {"atproto_labeler": service},
    }
    signed = session.call("com.atproto.identity.signPlcOperation", change)
    session.call("com.atproto.identity.submitPlcOperation", signed)
    await account.look_up()
    return f"The DID document now names {keys[-1]} and {endpoint}."


def _checked(endpoint: str | None, allow_loopback: bool) -> str:
    try:
        url = URL(endpoint or "")
        if may_request(url, None, allow_loopback) and url.path_qs == "/" and not (url.user or url.fragment):
            return str(url.origin())
    except ValueError:
        pass
    raise Misconfigured("--endpoint is the public HTTPS address, with no path: https://labeler.example.com")


def _for_did_web(did: str, key: str, endpoint: str) -> str:
    method = {"id": f"{did}#atproto_label", "type": "Multikey", "controller": did}
    entries = {
        "verificationMethod": [method | {"publicKeyMultibase": key.removeprefix("did:key:")}],
        "service": [{"id": "#atproto_labeler", "type": "AtprotoLabeler", "serviceEndpoint": endpoint}],
    }
    shown = orjson.dumps(entries, option=orjson.OPT_INDENT_2).decode()
    return f"A did:web document is a file of yours. Add these entries to its lists:\n{shown}"
