// Reads {"query": ...}, opens TARGET_URL?q=QUERY in Chromium, signs in if asked to, and prints the page's text.
const { spawn } = require('node:child_process');
const { EventEmitter, once } = require('node:events');
const fs = require('node:fs');

const STATE = '/state/cookies.json';
const PASSWORD_FIELD = 'document.querySelector("input[type=password]")';

function fail(message) {
  console.error(`report-browser: ${message}`);
  process.exit(1);
}

// Chromium refuses to start as root with its own sandbox on, so turn that off and rely on postern's.
const browser = spawn('/usr/bin/chromium',
  ['--headless', '--no-sandbox', '--disable-background-networking', '--remote-debugging-pipe', '--user-data-dir=/tmp/profile'],
  { stdio: ['ignore', 'ignore', 'pipe', 'pipe', 'pipe'] });
const [, , log, commands, replies] = browser.stdio;
let stderrTail = '';
log.on('data', (text) => { stderrTail = (stderrTail + text).slice(-2000); });
browser.on('error', (error) => fail(`${error.message}: install Debian's chromium`));
browser.on('close', () => fail(`Chromium ended early\n${stderrTail}`));

// The DevTools protocol is JSON with a NUL after each message. Replies have an id, and events a method.
const messages = new EventEmitter();
let unread = '';
replies.setEncoding('utf8').on('data', (text) => {
  const parts = (unread + text).split('\0');
  unread = parts.pop();
  for (const message of parts.map((part) => JSON.parse(part))) messages.emit(String(message.id ?? message.method), message);
});

let lastId = 0;
async function send(method, params, sessionId) {
  commands.write(JSON.stringify({ id: ++lastId, method, params, sessionId }) + '\0');
  const [{ result, error }] = await once(messages, String(lastId));
  if (error) fail(`${method}: ${error.message}`);
  return result;
}

async function main() {
  const url = new URL(process.env.TARGET_URL);
  url.searchParams.set('q', JSON.parse(fs.readFileSync(0, 'utf8')).query);
  const saved = fs.existsSync(STATE) && fs.readFileSync(STATE, 'utf8');
  if (saved) await send('Storage.setCookies', { cookies: JSON.parse(saved) });

  const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
  const { sessionId } = await send('Target.attachToTarget', { targetId, flatten: true });
  const page = (method, params) => send(method, params, sessionId);
  const evaluate = async (expression) => (await page('Runtime.evaluate', { expression, awaitPromise: true })).result.value;
  await page('Page.enable');

  // Runs an action that navigates away from the page, and returns the origin at which the redirects end.
  async function follow(action) {
    const [[{ params: { frame } }]] = await Promise.all([once(messages, 'Page.frameNavigated'), action()]);
    if (frame.unreachableUrl) fail(`cannot load ${new URL(frame.unreachableUrl).origin}`);
    await evaluate('document.readyState === "complete" || new Promise((done) => addEventListener("load", () => done()))');
    return frame.securityOrigin;
  }

  let origin = await follow(() => page('Page.navigate', { url: url.href }));
  if (await evaluate(`${PASSWORD_FIELD} !== null`)) {
    if (!origin.startsWith('https://')) fail(`${origin} asks for the password without HTTPS`);
    await evaluate(`${PASSWORD_FIELD}.value = ${JSON.stringify(process.env.SITE_PASSWORD)}`);
    origin = await follow(() => evaluate(`${PASSWORD_FIELD}.form.requestSubmit()`));
  }
  if (origin !== url.origin) fail(`the sign-in stopped at ${origin}: check SITE_PASSWORD`);

  fs.writeFileSync(STATE, JSON.stringify((await send('Storage.getCookies')).cookies));
  fs.writeSync(1, `${await evaluate('document.body.innerText')}\n`);
  process.exit(0); // postern kills the browser when the run ends
}

setTimeout(() => fail('no report after a minute'), 60_000);
main().catch((error) => fail(error.message));
