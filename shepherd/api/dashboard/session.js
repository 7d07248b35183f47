// Who is signed in, and what their role allows. The node decides; this only hides what it would refuse.

const KEY = "shepherd-token";

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function keepToken(secret, beyondThisTab) {
  forgetToken();
  (beyondThisTab ? localStorage : sessionStorage).setItem(KEY, secret);
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** The reply of `/v1/whoami`. */
export const me = { name: null, role: null, node: null, version: null };

export const may = {
  read: () => ["read", "deploy", "admin"].includes(me.role),
  submit: () => ["submit", "deploy", "admin"].includes(me.role),
  deploy: () => ["deploy", "admin"].includes(me.role),
  drain: () => me.role === "admin",
  control: (job) => me.role === "admin" || (may.submit() && job.owner === me.name),
};
