"""Network trouble during a download: which is waited out, for how long, and how it is told."""

import math
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from urllib.request import getproxies, proxy_bypass

import httpx2
from filelock import Timeout
from huggingface_hub import constants, get_session
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from socksio import SOCKSError

from calotype.errors import InputError
from calotype.library.catalogue import RemoteFile

RETRY_SECONDS = (0.2, 1.0, 3.0, *(5.0,) * 720)  # between attempts that bring no new byte: an hour
LONGEST_WAIT_SECONDS = 600  # that a busy server may ask for

_TOO_MANY_REQUESTS = 429
_PASSING = (408, _TOO_MANY_REQUESTS)  # as are all from 500

# Or the hub's client would tell it which other programs are installed or running.
constants.HF_HUB_DISABLE_TELEMETRY = True


def session() -> httpx2.Client:
    """The hub's, which follows the proxy and certificate variables."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        # GNOME and others mean SOCKS 5 by this scheme, which httpx does not know.
        os.environ[name] = re.sub(r"^socks://", "socks5://", os.environ[name])
    try:
        return get_session()
    except (ValueError, httpx2.InvalidURL):  # whose words may hold the proxy's password
        raise InputError(
            "A proxy setting cannot be used. ALL_PROXY, HTTPS_PROXY and HTTP_PROXY take "
            "http://, https:// or socks5:// and HOST:PORT, and NO_PROXY a list of hosts."
        ) from None
    except OSError:
        raise InputError(
            "SSL_CERT_FILE or SSL_CERT_DIR names no readable certificates. Correct or unset it."
        ) from None


def pause_after(error: httpx2.HTTPError, failures: int) -> tuple[float, str]:
    """The seconds until the next attempt, and what to say meanwhile. Raises if it is no use."""
    response, asked = _response(error), _asked_wait(error)
    status = response.status_code if response else 500
    is_passing = (status >= 500 or status in _PASSING) and not _lasting_cause(error)
    if failures >= len(RETRY_SECONDS) or not is_passing or asked > LONGEST_WAIT_SECONDS:
        raise error
    if asked > RETRY_SECONDS[failures]:
        return asked, f"The server asks for {math.ceil(asked)} s of rest; then it goes on."
    trouble = f"The server answers with error {status}" if response else "The connection is lost"
    if _stops_at_the_proxy(error):
        trouble = "There is no connection through the proxy"
    return RETRY_SECONDS[failures], f"{trouble}. Waiting; it goes on by itself."


def refused_the_token(error: httpx2.HTTPError) -> bool:
    """A stale token is refused even for public files."""
    response = _response(error)
    if response is None or response.status_code != 401:
        return False
    return "authorization" in response.request.headers


@contextmanager
def explained(file: RemoteFile) -> Iterator[None]:
    try:
        yield
    except Timeout:
        cause = "another Calotype is downloading it. Wait for that one."
    except OfflineModeIsEnabled:
        cause = "HF_HUB_OFFLINE is set. Unset it and try again."
    except HFValidationError:
        cause = f"{file.repo} is not the name of a repository. Check its spelling."
    except SOCKSError:
        cause = "the proxy does not speak SOCKS 5. Check its address and port."
    except httpx2.HTTPError as error:
        cause = _lasting_cause(error) or _trouble(file, error)
    except OSError as error:
        cause = (
            f"{file.destination.parent} cannot be written ({error.strerror}). Free some space or "
            "choose another download folder; what has arrived is kept."
        )
    else:
        return
    raise InputError(f"{file.title} cannot be downloaded: {cause}")


def _response(error: Exception) -> httpx2.Response | None:
    return error.response if isinstance(error, HfHubHTTPError | httpx2.HTTPStatusError) else None


def _stops_at_the_proxy(error: Exception) -> bool:
    if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return False
    url = error.request.url
    return bool(getproxies().keys() & {"all", url.scheme}) and not proxy_bypass(url.host)


def _asked_wait(error: Exception) -> float:
    """By the hub's `RateLimit`, or by `Retry-After`, which gives seconds or a date."""
    if (response := _response(error)) is None:
        return 0
    if (limit := parse_ratelimit_headers(response.headers)) and limit.remaining == 0:
        return limit.reset_in_seconds + 1  # which is rounded down
    asked = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        if asked.isdecimal():
            return float(asked[:9])
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0


def _lasting_cause(error: BaseException | None) -> str | None:
    """Of a failed connection that no waiting mends."""
    match error:
        case None:
            return None
        case ssl.SSLCertVerificationError():
            return (
                "the server's certificate is not trusted. Check this computer's clock. Behind a "
                "proxy that inspects traffic, set SSL_CERT_FILE to its certificate."
            )
        case httpx2.ProxyError() if re.search(r"\b40[37]\b|password|authent", str(error), re.I):
            return "the proxy refused. Check the user name and password in its address."
        case httpx2.UnsupportedProtocol():
            return "HF_ENDPOINT must begin with https:// or http://."
    return _lasting_cause(error.__cause__ or error.__context__)


def _trouble(file: RemoteFile, error: Exception) -> str:
    again = "Try again when you are ready; it resumes where it stopped."
    if (response := _response(error)) is None:
        return f"the connection failed. {again}"
    status = response.status_code
    # The hub sends a large file's bytes from storage elsewhere, once it has granted access.
    from_hub = not file.url and not response.history
    server = "the hub" if from_hub else response.url.host
    if status == _TOO_MANY_REQUESTS:
        minutes = max(math.ceil(_asked_wait(error) / 60), 1)
        return f"{server} has had too many requests, and asks for {minutes} min of rest. {again}"
    if status in (401, 403) and from_hub:
        return (
            f"the hub refused access to {file.repo} ({status}). If it is gated, accept its terms "
            f"at https://huggingface.co/{file.repo} and set HF_TOKEN to your access token."
        )
    if status in (401, 403):
        return (
            f"{server}, which stores it, refused ({status}). A firewall, a proxy or a wrong clock "
            f"on this computer can cause that. {again}"
        )
    if status == 404 and from_hub:
        return f"the hub has no {file.file} in {file.repo}. Check the name; it may have moved."
    return f"{server} answered with error {status}. {again}"
