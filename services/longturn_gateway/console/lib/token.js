// The access token: where it is kept, and the dialog that asks for it.

import { field, form } from "../parts/widgets.js";
import { h } from "./dom.js";

// Deployments under different paths of one host each have their own.
const KEY = `longturn.token:${location.pathname}`;
let asking = null;

export function token() {
  const known = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  document.getElementById("sign-out").hidden = !known;
  return known;
}

function forget() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

export function signOut() {
  forget();
  location.reload();
}

/** Resolves once `check` has accepted a token. Requests refused meanwhile share one dialog. */
export function signIn(check) {
  asking ??= new Promise((resolve) => ask(check, resolve)).finally(() => (asking = null));
  return asking;
}

function ask(check, done) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const stay = h("input", { type: "checkbox" });
  const submit = async () => {
    const given = secret.value.trim();
    if (!/^[ -~]+$/.test(given)) throw new Error("A token holds only ASCII characters.");
    await check(given);
    forget();
    (stay.checked ? localStorage : sessionStorage).setItem(KEY, given);
    dialog.remove();
    done();
  };
  const dialog = h(
    "dialog.sign-in",
    { ariaLabel: "Sign in", onclose: () => dialog.showModal() },
    h("img", { src: "console/icon.svg", alt: "", width: 36, height: 36 }),
    h("h1", "Sign in to longturn"),
    form(
      submit,
      field("Access token", secret, "LONGTURN_TOKEN, or a named token from your operator."),
      h("label.check", stay, "Stay signed in on this device"),
      h("button.primary", "Sign in"),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
