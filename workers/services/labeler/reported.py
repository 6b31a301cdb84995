"""Sends what users reported to the review queue, and has reported posts judged again."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.atproto.syntax import is_account
from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import Claim, Justification, Post, Ruling, StageName
from streams.labeler.reports import Report, due_reports, is_first_of_day, new_reports, reschedule
from streams.ledger.accounts import account_subject
from streams.ledger.archive import Archive
from streams.ledger.case import EARLIEST_REV, REPORTS, Case, standing
from streams.ledger.retention import erase_reasons
from streams.storage.database import Database
from streams.times import DAY_S
from streams.topics import VERDICTS, Message
from workers.admin.review import judge_again
from workers.registry.snapshot import Snapshot

log = structlog.get_logger()

AT_ONCE = 32


@dataclass
class ReportForwarder:
    database: Database
    client: NetworkClient
    snapshot: Callable[[], Snapshot]

    async def forward_due(self, bus: Bus) -> None:
        """A report stays due until what follows from it is safely on the bus."""
        by_subject = defaultdict(list)
        for report in await asyncio.to_thread(due_reports, self.database, time.time(), AT_ONCE):
            by_subject[report.uri].append(report)
        errors = await asyncio.gather(
            *(self._forward(reports, bus) for reports in by_subject.values()), return_exceptions=True
        )
        for reports, error in zip(by_subject.values(), errors, strict=True):
            now, last, again_at = time.time(), reports[-1], None
            match error:
                case TryLater() if now < last.at + DAY_S:
                    again_at = now + max(error.after_s, now - last.at)
                case None | TryLater() | PermanentError():
                    pass
                case Unavailable():
                    raise error
                case _:  # A stranger chose the subject, so nothing about it may stop the labeler.
                    log.error("a report was not forwarded", uri=last.uri, error=type(error).__name__)
            await asyncio.to_thread(reschedule, self.database, [each.id for each in reports], again_at)

    async def _forward(self, reports: list[Report], bus: Bus) -> None:
        uri, archive, post = reports[0].uri, Archive(self.database), None
        case = await asyncio.to_thread(archive.case, uri)
        if not is_account(uri):
            if case and case.decision and case.decision.media and standing(case.decision):
                return  # Its media would be fetched anew, so its author could hide them to shed the label.
            if not (post := await asyncio.to_thread(archive.post, uri) or await self.client.record(uri)):
                await asyncio.to_thread(self._erase_reasons, uri)
                return
        await bus.send(await asyncio.to_thread(self._messages, reports, case, post))

    def _erase_reasons(self, uri: str) -> None:
        """The post is gone, and the ledger may never hear of its deletion."""
        with self.database.write() as connection:
            erase_reasons(connection, [uri])

    def _messages(self, reports: list[Report], case: Case | None, post: Post | None) -> list[Message]:
        claim = reported_claim(self.database, reports[0].uri, case, post, self.snapshot().policy.version)
        messages = [VERDICTS.message(claim)] if claim else []
        # A post is judged again at most once a day, or reporters could retry until a model errs.
        again = post and any(is_first_of_day(self.database, report) for report in reports)
        if again and post and (message := judge_again(self.database, post.uri, post)):
            messages.append(message)
        return messages


def reported_claim(
    database: Database, uri: str, case: Case | None, post: Post | None, policy: str
) -> Claim | None:
    """The claim that asks for a review, if anyone new has reported since a person last ruled.

    An account has no `post`. The claim quotes no reporter and names none, as decisions go to consumers.
    """
    ruled_at = max((claim.ruled_at for claim in case.rulings), default=0) if case else 0
    if not (reports := new_reports(database, uri, since=ruled_at)):
        return None
    reporters = len({report.reporter for report in reports})
    reasons = Counter(reason for _, reason in sorted({(each.reporter, each.reason_type) for each in reports}))
    listed = ", ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
    why = Justification(summary=f"Reported by {reporters} account{'s' * (reporters > 1)} for {listed}.")
    if post:
        subject = replace(post, rev=case.rev_of(post.cid) if case else EARLIEST_REV)
    else:
        subject = account_subject(uri, max(report.at for report in reports))
    ruling = Ruling(verdict="review", cause="reported", stage=_stage(case, post), justification=why)
    return Claim(post=subject, source=REPORTS, ruling=ruling, policy=policy, reporters=reporters)


def _stage(case: Case | None, post: Post | None) -> StageName:
    """No stage decides a report, so the claim names the one that judged the post."""
    if not post:
        return "account"
    return case.decision.stage if case and case.decision and case.decision.stage != "human" else "risk"
