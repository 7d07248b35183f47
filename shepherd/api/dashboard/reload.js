// Loads the page again if one of its files did not arrive. Chromium drops the requests that wait for a connection
// whenever its machine gains or loses an address, and a container that starts or stops is enough for that.
// This is not a module, so that it is fetched first and is listening before any other file can fail.

{
  const KEY = "shepherd-reloads";
  const MOST = 5;
  const reloads = Number(sessionStorage.getItem(KEY));
  sessionStorage.removeItem(KEY);

  const recover = () => {
    if (reloads < MOST) {
      sessionStorage.setItem(KEY, reloads + 1);
      location.reload();
    } else {
      document.getElementById("incomplete").hidden = false;
    }
  };
  const onError = ({ target }) => {
    if (target.matches?.("script, link[rel=stylesheet]")) addEventListener("load", recover);
  };
  addEventListener("error", onError, { capture: true });
}
