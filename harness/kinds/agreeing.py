"""What `parity` and `graph` share: two back ends on the same inputs, and one verdict."""

from collections.abc import Sequence

from harness.errors import Failure, HarnessError
from harness.inference.graphs.agreement import Agreement, Disagreement, Outputs
from harness.inference.graphs.backends import Backend
from harness.inference.graphs.recording import encoded
from harness.inference.graphs.tensors import Array
from harness.kinds.context import Context

Feeds = Sequence[dict[str, Array]]


def outputs_of(backend: Backend, feeds: Feeds, context: Context) -> list[Outputs]:
    context.stage(f"running on {backend.name}")
    try:
        return [backend.run(feed) for feed in feeds]
    except HarnessError as error:
        fed = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds[0].items())
        hint = "'inputs' and 'dims' choose their shapes and ranges"
        raise type(error)(f"{error}\n\n  it was fed {fed or 'nothing'}; {hint}") from None


def require_agreement(
    agreement: Agreement,
    actual: list[Outputs],
    reference: list[Outputs],
    *,
    headline: str,
    feeds: Feeds,
    context: Context,
) -> None:
    """On a failure, keep the inputs that show it."""
    try:
        agreement.check(actual, reference, headline)
    except Disagreement as failure:
        file = context.out / "inputs.npz"
        file.write_bytes(encoded(file, feeds[failure.iteration]))
        raise Failure(f"{failure}\n  inputs (set {failure.iteration + 1} of {len(feeds)}): {file}") from None
