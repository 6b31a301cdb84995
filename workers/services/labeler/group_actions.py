"""Ozone has no groups, so a group is reported on one of its posts, and an action there covers the others."""

from streams.events import GroupKind
from streams.labeler.referrals import reported_group
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.drafts import findings
from streams.ledger.groups import group_kind, ruled_members
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import ReviewQueue, group_of
from streams.storage.database import Database

MEMBERS_LISTED = 20
# A pile-on's posts are different words by different people, so a label on one says nothing of the rest.
SHARES_LABELS: GroupKind = "repeats"


def notice(database: Database, group: str, reported: str) -> str:
    """The end of a group's report, which says what an action will do, and to which posts."""
    action = "Acknowledging or labelling" if group_kind(group) == SHARES_LABELS else "Acknowledging"
    others = [uri for uri in ReviewQueue(database).members(group, MEMBERS_LISTED) if uri != reported]
    return "\n".join(["", f"{action} this post does the same to the rest of its group, such as:", *others])


def covered_posts(database: Database, case: Case, *, labels_changed: bool) -> list[Case]:
    """The other posts that an action on this one covers. Those that still wait afterwards are reported next.

    The first action covers the posts that are suspected of nothing more than this one. A later action covers
    the posts that the last one did, so that a mistake can be undone.
    """
    group = reported_group(database, case)
    if not group or (labels_changed and group_kind(group) != SHARES_LABELS):
        return []
    if case.decision and group_of(case) == group:
        waiting = Archive(database).walk(ReviewQueue(database).members(group))
        # If part of this post was unreadable, its decision has that cause in place of the group's.
        as_member = (findings(claim.draft) for claim in case.claims if claim.draft.group == group)
        suspected = findings(case.decision).union(*as_member)
        found = [each for each in waiting if each.decision and findings(each.decision) <= suspected]
    else:
        ruled = Archive(database).walk(ruled_members(database, group, None))
        at = ruled_at(case, case.decided_cid)
        found = [each for each in ruled if at and each.decision and ruled_at(each, each.decided_cid) == at]
    return [each for each in found if each.uri != case.uri]
