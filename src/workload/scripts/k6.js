// A load test written by `tailcast generate`. It holds URLs from your log.
//
//     k6 run -e TARGET=http://HOST:PORT SCRIPT
//
// Each request is sent at its own time, however the earlier ones fare, as long as a virtual user
// is free. If the `lateness` metric grows, add more of them with `-e USERS=500`.
import { sleep } from "k6";
import { SharedArray } from "k6/data";
import execution from "k6/execution";
import http from "k6/http";
import { Trend } from "k6/metrics";

if (!/^https?:\/\/[^/]/.test(__ENV.TARGET || "")) {
  throw new Error("name the server to load: k6 run -e TARGET=http://HOST:PORT SCRIPT");
}
const target = __ENV.TARGET.replace(/\/+$/, "");
const lateness = new Trend("lateness", true);

// Milliseconds from the start, method, path, template.
const requests = new SharedArray("requests", () => [
  // requests
]);

export const options = {
  discardResponseBodies: true,
  // Where a client followed a redirect, the log has that request too.
  maxRedirects: 0,
  scenarios: {
    workload: {
      executor: "shared-iterations",
      vus: Math.min(Number(__ENV.USERS || 100), requests.length),
      iterations: requests.length,
      maxDuration: `${Math.ceil(requests[requests.length - 1][0] / 1000) + 60}s`,
    },
  },
};

export default function () {
  const [offset, method, path, name] = requests[execution.scenario.iterationInTest];
  const due = execution.scenario.startTime + offset;
  sleep(Math.max(0, due - Date.now()) / 1000);
  lateness.add(Math.max(0, Date.now() - due));
  http.request(method, target + path, null, { tags: { name } });
}
