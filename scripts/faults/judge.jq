# The invariants of scripts/chaos. Each check gives one line for each violation.
# A history is {ledger, pods, nodes, journals}: what containers and faults wrote down, the versions that the API server
# showed, and what the CSI volumes hold.

def rows: split("\n")[] | select(. != "") | split(" ");
def entries: [rows | {time: (.[0] | tonumber), verb: .[1], pod: .[2], name: .[3]}];
def pairs: range(1; length) as $index | [.[$index - 1], .[$index]];
def containers: (.status.initContainerStatuses // []) + (.status.containerStatuses // []);

# What is kept of a watch event.
def version:
  select(.type != "ERROR") | (.type == "DELETED") as $gone | .object | {
    pod: .metadata.labels.id,
    version: .metadata.resourceVersion,
    deleted: ($gone or .metadata.deletionTimestamp != null),
    phase: .status.phase,
    conditions: [.status.conditions[]? | {type, status, lastTransitionTime, message}],
    containers: [containers[] | {name, id: .containerID, ready, restartCount, state}]
  };

def deleted: map(select(.verb | endswith("delete")) | .pod);

# Each container's entries, in order.
def lives: to_entries | map(.value + {index: .key} | select(.verb | IN("start", "exit", "term", "kill")))
  | group_by([.pod, .name])[];

# containerd's own end can catch a start half-way. It then kills the container, and reports that it could not start.
def is_cut_short($ledger):
  . as $entry | (.pod | test("^(half|job|once|failing)-") | not) and any($ledger[];
    .verb == "outage" and .pod == env.LAB_CRI and .name != "STOP" and (.time - $entry.time | . > -3 and . < 1));

def run_violations:
  . as $ledger | lives | "\(.[0].pod)/\(.[0].name)" as $container | (
    (pairs | select(.[1].verb == "start") | .[0] | select(is_cut_short($ledger) | not) |
      if .verb == "start" then "\($container) was restarted or doubled while it ran"
      elif .verb == "term" then "\($container) started again after it was stopped"
      elif .verb == "exit" and .name != "crash" then "\($container) ran again after it had finished"
      else empty end),
    (.[] | select(.verb == "term") | . as $term | $ledger[:.index] | map(select(.pod == $term.pod))
      | select(deleted == [] and ($term.name != "side" or all(.name != "job")))
      | "\($container) was stopped without cause"),
    # The first restart comes at once, and the others wait 10 s, 20 s, 40 s and so on.
    ([pairs | select(.[0].verb != "start" and .[1].verb == "start") | .[1].time - .[0].time] | to_entries[1:][]
      | select(.value < ([5 * pow(2; .key), 300] | min) - 1)
      | "\($container) lost its back-off: restart \(.key + 1) came after \(.value | floor) s")
  );

def status_violations:
  (.ledger | deleted) as $deleted | any(.ledger[]; .verb == "outage" and .pod == env.LAB_CRI) as $had_outage | .pods | (
    (map(select(.deleted) | .pod) - $deleted | unique[] | "\(.) was deleted, though nobody asked"),
    ([.[] | {pod, id: (.containers[].id | values)}] | unique | group_by(.id)[] | select(length > 1)
      | "one container shows in the status of \(map(.pod) | join(" and "))"),
    (group_by(.pod)[] | pairs | . as [$old, $new] | (
      (select(($old.phase | IN("Succeeded", "Failed")) and $new.phase != $old.phase)
        | "\($old.pod) was \($old.phase) and became \($new.phase)"),
      ($old.containers[] as $before | $new.containers[] | select(.name == $before.name) | (
        (select(.restartCount < $before.restartCount) | "the restart count of \($old.pod)/\(.name) fell"),
        # containerd may come back unable to tell the state of a job that had just ended.
        (select($before.ready and (.ready | not) and .id == $before.id and .state.running)
          | select(.name != "job" or ($had_outage | not))
          | "the readiness of \($old.pod)/\(.name) flapped")
      ))
    ))
  );

# By the ledger, not by the status: a container that has ended must have begun.
def never_ran:
  (.ledger | deleted) as $deleted | [.ledger[] | select(.verb == "start") | {pod, name}] as $started
  | [.pods[] | select((.deleted | not) and (.pod | IN($deleted[]) | not) or (.pod | startswith("once-"))) | .pod as $pod
    | .containers[] | select(.state.terminated) | {$pod, name}] | unique - $started
  | .[] | "\(.pod)/\(.name) ended without having run";

# A container writes to its volume before it announces its start. That is lost if the volume is emptied, or was not mounted.
def lost_data:
  .journals as $journals | [.ledger[] | select(.verb == "start" and (.pod | test("^(steady|stateful|sharing|inline)-"))) | [.pod, .name]]
  | group_by(.)[] | .[0] as $writer | select(length > ($journals | map(select(. == $writer)) | length))
  | "what \($writer | join("/")) wrote is not in its volume";

def violations: (.ledger | run_violations), status_violations, never_ran, lost_data;

def is_ready: any(.conditions[]; .type == "Ready" and .status == "True");
def since_ready: .[(map(is_ready) | index(true)):];

# What only an outage of the runtime or of the API server excuses.
def disturbances:
  (.nodes | since_ready | map(.conditions | map(del(.message))) | select(unique | length > 1)
    | "a condition of the Node changed"),
  (.pods | map(select(.pod | test("^(steady|half)-"))) | group_by(.pod)[]
    | (map(is_ready or any(.containers[]; .name == "app" and .ready)) | index(true)) as $first | .[$first:]
    | select(map(.version) | unique | length > 1) | "the status of \(.[0].pod) changed");

# Doctors a history in each way that a check is there for. Those that go unnoticed are named.
def blind_spots:
  def add_entries($pod; $name; $verbs): .ledger += [$verbs[] | {time: 0, verb: ., $pod, $name}];
  def add_version(edit): .pods += [.pods | map(select(.pod == "steady-0"))[-1] | edit];
  . as $history | {
    "doubled": add_entries("steady-0"; "app"; ["start"]),
    "started again": add_entries("web-x"; "app"; ["start", "delete", "term", "start"]),
    "ran again": add_entries("half-1"; "job"; ["start"]),
    "without cause": add_entries("steady-0"; "side"; ["term"]),
    "back-off": add_entries("web-x"; "app"; ["start", "kill", "start", "kill", "start"]),
    "nobody asked": add_version(.deleted = true),
    "one container": add_version(.pod = "web-x"),
    "became": (add_version(.phase = "Failed") | add_version(.phase = "Running")),
    "fell": add_version(.containers[0].restartCount = -1),
    "without having run": add_version(.pod = "once-x" | .containers[0].state = {terminated: {}}),
    "not in its volume": (.journals -= [["steady-0", "init"]]),
    "flapped": add_version(.containers[].ready = false),
    "status of steady-0 changed": add_version(.version = "0"),
    "Node changed": (.nodes += [.nodes[-1] | .conditions[0].lastTransitionTime = "later"])
  } | to_entries[] | .key as $words
  | select([.value | violations, disturbances] | all(contains($words) | not))
  | "no check notices a history that should give \"\($words)\"";

# How the API server's pods and the node's processes still differ from what they must come to.
def unsettled($ledger; $pods; $processes):
  [$processes | rows | {pod: .[1], name: .[2]}] as $running
  | ($running | map(.pod) - ($pods | map(.metadata.labels.id)) | unique[] | "\(.) is gone, and its process is not"),
    ($pods[] | .metadata.labels.id as $pod | ($ledger | map(select(.pod == $pod))) as $own
      # A start that containerd's own end cuts short counts as a run, as on the kubelet.
      | ($ledger | map(select(.time >= $own[0].time and .verb == "outage" and .pod == env.LAB_CRI)) | length) as $slack
      # If it ends just as a container does, containerd loses the exit code, and nobody else has it.
      | (containers | any(.state.terminated | .reason == "Unknown" and .startedAt != null)) as $exit_is_lost
      | (containers | any(.state.waiting.reason == "CrashLoopBackOff")) as $backs_off
      | (if .metadata.deletionTimestamp then "\($pod) is still terminating"
        elif $backs_off or (.status.phase == "Failed" and $exit_is_lost and $slack > 0) then empty
        elif $pod | test("^(job|once|retried)-") then select(.status.phase != "Succeeded") | "\($pod) has not succeeded"
        elif $pod | test("^failing-") then select(.status.phase != "Failed") | "\($pod) has not failed"
        else select(containers | any(.name == "app" and .ready) | not) | "\($pod) is not ready" end),
        (containers[] | .name as $name | ($own | map(select(.name == $name and .verb == "start")) | length) as $starts
          | ($running | map(select(. == {$pod, $name})) | length) as $alive
          | (select($alive != (if .state.running then 1 else 0 end))
              | "\($pod)/\($name) is \(.state | keys[0]), with \($alive) processes"),
            (select($starts > 0 and (.restartCount + 1 - $starts | . < 0 or . > $slack))
              | "\($pod)/\($name) started \($starts) times, and its restart count is \(.restartCount)")));
