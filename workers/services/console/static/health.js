// Replaces the health page's figures in place, so that scrolling and typing are not disturbed.

const EVERY_MS = 5000;

function refresh() {
  const request = new XMLHttpRequest(); // Unlike `fetch`, it parses HTML without a Trusted Types policy.
  request.open("GET", location.href);
  request.responseType = "document";
  request.timeout = 4 * EVERY_MS;
  request.onloadend = () => {
    if (request.status === 401) return location.reload();
    const figures = request.response?.querySelector("#health");
    if (figures) document.querySelector("#health").replaceWith(figures);
    document.querySelector("#unreachable").hidden = Boolean(figures);
    setTimeout(refresh, EVERY_MS);
  };
  request.send();
}

setTimeout(refresh, EVERY_MS);
