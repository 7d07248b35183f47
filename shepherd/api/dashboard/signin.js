// Asks for a token.

import { field } from "./dialog.js";
import { h, show } from "./dom.js";
import { forgetToken, keepToken } from "./session.js";
import { notice, prose } from "./widgets.js";

export function signInPage(root, scope, identify) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const failure = h("div", { role: "alert" });

  async function signIn(event) {
    event.preventDefault();
    try {
      if (/[^ -~]/.test(secret.value.trim())) throw new Error("A token has only printable ASCII characters.");
      keepToken(secret.value.trim(), remember.checked);
      await identify(scope);
    } catch (error) {
      forgetToken();
      show(failure, notice("bad", "alert", prose(error.message)));
      secret.select();
    }
  }

  root.append(
    h("form.card.fields.signin", { onsubmit: signIn },
      h("img", { src: "dashboard/logo.svg", alt: "" }),
      h("h1", "Sign in to Shepherd"),
      field("Token", secret, "One of `auth.tokens` in the node's config. Its role decides what you can see and do."),
      h("label.check", remember, "Stay signed in on this device"),
      failure,
      h("button.button.primary", "Sign in")),
  );
  secret.focus();
}
