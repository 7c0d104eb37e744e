"""The Hub's side of a request: its token, its quotas, and a clear message for each kind of refusal.

huggingface_hub supplies the session, endpoint and token. Its own calls wait out a rate limit for minutes, have no
timeout and log to the terminal, so the retries are ours.
"""

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.utils import get_token_to_send, parse_ratelimit_headers

from repolint.sources import pace
from repolint.sources.client import LONGEST_ADVICE, Client
from repolint.vocabulary import ReadError, TargetNotFound


class HubClient(Client):
    host, endpoint_variable, token_variable = "the Hub", "HF_ENDPOINT", "HF_TOKEN"

    def __init__(self, repo_id: str) -> None:
        # Not build_hf_headers, which makes a request of its own to fill in the user agent.
        headers = {"authorization": f"Bearer {token}"} if (token := get_token_to_send(None)) else {}
        super().__init__(repo_id, constants.ENDPOINT, get_session(), headers)

    def _quota(self, url: str) -> int:
        return pace.HUB_API if url.startswith(f"{self.endpoint}/api/") else pace.HUB_FILES

    def _advised_wait(self, reply: httpx2.Response) -> float | None:
        # A file comes from a CDN, so the Hub's word on the quota is in the redirect.
        for quota in (parse_ratelimit_headers(step.headers) for step in (*reply.history, reply)):
            if quota and quota.remaining == 0:
                return float(min(quota.reset_in_seconds, LONGEST_ADVICE))
        return super()._advised_wait(reply)

    def _refused(self, reply: httpx2.Response) -> Exception:
        code, message = reply.headers.get("X-Error-Code"), reply.headers.get("X-Error-Message", "")
        signed_in = self.is_signed_in
        if code == "GatedRepo":
            step = "your account has no access yet; request it" if signed_in else "set HF_TOKEN and request access"
            self._refusal = ReadError(f"{self.repo_id} is gated: {step} on the repo's page")
            return self._refusal
        if message.startswith("Invalid credentials"):
            return ReadError("the Hub refused the token; check HF_TOKEN or run `hf auth login`")
        if message.startswith("Access to this resource is disabled"):
            return ReadError(f"the Hub has disabled {self.repo_id}")
        if code == "EgressLimitReached":
            return ReadError("your download allowance on the Hub is spent")
        if code == "RevisionNotFound":
            return TargetNotFound(f"{self.repo_id} has no such branch, tag or commit")
        if code == "RepoNotFound" or reply.status_code == 401:
            private = "it is private and your token cannot read it" if signed_in else "it is private (set HF_TOKEN)"
            return TargetNotFound(f"{self.repo_id} is not on the Hub, or {private}")
        return super()._refused(reply)
