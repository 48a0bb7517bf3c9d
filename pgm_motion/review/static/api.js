export async function ask(path, body) {
  const headers = { "X-Token": location.hash.slice(1), "Content-Type": "application/json" };
  const request = { headers, method: body ? "POST" : "GET", body: JSON.stringify(body), keepalive: Boolean(body) };
  const response = await fetch(`/api/${path}`, request).catch(() => {
    throw new Error("The server has stopped. Your answers are kept; run the command again.");
  });
  if (response.status === 400) throw new Error((await response.json()).error);
  if (response.status === 403) throw new Error("Open the whole address that the command printed.");
  if (!response.ok) throw new Error("Something went wrong. The command's window says what.");
  return response;
}

export const askJson = async (path, body) => (await ask(path, body)).json();
