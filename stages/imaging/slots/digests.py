"""Reads the digest of each image, from imaging.yaml or from a checksum file that may have to be signed."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.stages.imaging.image_model import DIGEST_PATTERN, Image
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.slots.signatures import is_signed

_DIGEST = re.compile(rf"\b{DIGEST_PATTERN}\b", re.ASCII)


def digest_of(inputs: Inputs, name: str) -> str:
    """Returns an image's digest. After reporting an error, or if it cannot be read offline, returns ""."""
    config: ImagingFile = inputs.site.configs[NAME]
    image, references = config.images[name], inputs.references
    try:
        if config.signed_by or image.signature:
            return digest_in(_signed_checksums(inputs, config, image).decode(errors="replace"), image)
        text = references.public(image.sha256)
        return "" if references.offline and text != image.sha256 else digest_in(text, image)
    except ProblemError as error:
        key = "signature" if image.signature else "sha256"
        inputs.site.sources[NAME].report(("images", name, key), error.cause, error.suggestion)
        return ""


def digest_in(checksums: str, image: Image) -> str:
    """Returns the digest in a text that is a bare digest or the output of sha256sum. Raises ProblemError.

    Of several lines, the one that names the uncompressed image counts.
    """
    # Removing the NULs turns UTF-16, which PowerShell writes, into ASCII.
    lines = [line for line in checksums.replace("\0", "").splitlines() if _DIGEST.search(line)]
    if not lines:
        raise ProblemError(f"{image.sha256} does not hold a SHA-256 digest", "Put 64 hex digits there.")
    name = PurePosixPath(image.file or unquote(urlsplit(image.url or "").path)).name.removesuffix(".zst")
    if len(lines) > 1:
        lines = [line for line in lines if re.search(rf"[ *(/]{re.escape(name)}(\) = |\s*$)", line)]
    digests = {_DIGEST.findall(line)[-1 if ") = " in line else 0].lower() for line in lines}
    if len(digests) != 1:
        raise ProblemError(f"{image.sha256} has {len(digests)} digests for {name}", "It needs one line for that name.")
    return f"sha256:{digests.pop()}"


def _signed_checksums(inputs: Inputs, config: ImagingFile, image: Image) -> bytes:
    """Returns the checksum file if its signature is valid. These files are not secret, so this works offline."""
    if not config.signed_by:
        raise ProblemError("nothing says whose signature this must be", "Add `signed_by`, with the public key's file.")
    if not image.signature:
        raise ProblemError("the site has `signed_by`, and this image has no `signature`", "Sign its checksum file.")
    if not image.sha256.startswith("file:"):
        raise ProblemError("a signature is of the checksum file", "Write `sha256: file:PATH`.")
    checksums, signature, keys = (
        inputs.references.read_file(reference.removeprefix("file:"))
        for reference in (image.sha256, image.signature, config.signed_by)
    )
    if not is_signed(checksums, signature, keys):
        raise ProblemError(
            f"{image.signature} is not a signature of {image.sha256.removeprefix('file:')} by {config.signed_by}",
            "Find out why before you use this image. An SSH signature needs the namespace lifecycle-image or file.",
        )
    return checksums
