# One filter a line. Each runs on the pods of pods.json, on {} and on null.

# Fields
.metadata.labels
.metadata.labels.app
.metadata.labels["app.kubernetes.io/name"]
.metadata.annotations."example.com/config"
.metadata | {name, namespace, uid}
{name: .metadata.name, ip: .status.podIP, node: .spec.nodeName}
{(.metadata.name): .status.phase}
{(.metadata.labels.app // "none"): 1}
{"\(.metadata.namespace)/\(.metadata.name)": .status.podIP}
.metadata.name as $name | {$name}
.metadata as {name: $name, labels: {$app}} | [$name, $app]
.spec.containers as [$first, $second] | [$first.name, $second.name]
.metadata.ownerReferences[0].kind
.metadata.ownerReferences[-1].name
.metadata.ownerReferences[]? | select(.controller) | "\(.kind)/\(.name)"
.metadata.name.first
.metadata.name.first?
.metadata.labels[.missing]
.spec.containers.name
.metadata[0]
.metadata[0]?, .metadata[1:]?, .metadata.name[0]?
[[1, 2], [3, 4]] | [.[0, 1][0, 1]], .[[[3, 4]]]
.metadata.name as $key | .metadata.labels[$key], .spec.containers[.spec.priority]
.metadata.deletionTimestamp != null
.metadata.annotations // {}
.spec.hostNetwork // false
(.spec.containers[]?.ports[]?.name) // "none"
try .spec.containers[].ports[].containerPort catch "none"
.spec.containers[].image
.spec.containers[]?.env[]?.name
.. | .image? // empty
[.. | strings] | length
[.. | numbers] | add
[recurse(.[]?; . != null) | booleans]

# Tests
.status.phase == "Running" and (.metadata.deletionTimestamp | not)
.status.phase | IN("Succeeded", "Failed")
IN(.spec.containers[]?.name; "web", "db")
select(.status.phase != "Pending") | .metadata.name
if .status.podIP then "up" elif .spec.nodeName then "bound" else "new" end
.status.conditions[] | select(.type == "Ready") | .status
[.status.conditions[]? | select(.type == "Ready" and .status == "True")] | length > 0
.status.conditions | map({(.type): .status}) | add
any(.status.containerStatuses[]?; .restartCount > 0)
all(.status.containerStatuses[]; .ready)
.status.containerStatuses // [] | map(.ready) | all, any
isempty(.spec.initContainers[]?)
.metadata.labels | has("app")
.metadata.annotations | has("example.com/config")
"app" | in({"app": 1})
.metadata.labels | contains({app: "shop"})
.metadata.name | contains("web")
.metadata.finalizers | index("example.com/hold")
.metadata.finalizers | index("x")
.metadata.finalizers | contains(["example.com/hold"])
.metadata.name | index("-"), rindex("-"), indices("-")
[.metadata.namespace] | inside(["shop", "kube-system"])
.metadata.labels | length
.metadata.labels | keys, keys_unsorted
.metadata.labels | type
.spec.priority > 100, .spec.priority < 1, .spec.priority >= null

# Text
.metadata.name | startswith("web"), endswith("0")
.metadata.name | ltrimstr("web-") | rtrimstr("-x2k4q")
.metadata.name | split("-") | .[:-1] | join("-")
.metadata.name | ascii_upcase
.metadata.name | explode | implode
.metadata.name / "-"
.metadata.uid[:8]
.metadata.name[-5:]
.spec.containers[1:]
.spec.containers[:1][]?.name
.metadata.namespace + "/" + .metadata.name
"\(.metadata.name) has \(.spec.containers | length) and \(.metadata.labels)"
"\(.spec.containers[]?.name):\(.spec.containers[]?.image)"
[.metadata.name, .spec.priority, .spec.hostNetwork, null] | join(","), @csv, @tsv, @sh
.metadata.labels | to_entries | map("\(.key)=\(.value)") | join(",")
.metadata.annotations["example.com/note"] | length, utf8bytelength, .[2:5], @uri, @html, @json, @sh
.metadata.annotations["example.com/config"] | fromjson | .retries
.metadata.annotations["example.com/config"] | fromjson? // {}
.metadata.annotations["example.com/port"] | tonumber
.metadata.annotations["example.com/port"] // "80" | tonumber + 1 | tostring
.spec.containers[]?.resources.requests.cpu | tonumber? // "unit"
("", "1 2", "1e3", "0x10", "-0.50", "[1]", "007") | try tonumber catch "no"
("", "1 2", "{a:1}", "[1,", " {\"b\":1,\"a\":2} ") | try (fromjson | tojson) catch "no"
.metadata.labels | tojson, tostring, @text, @base64, (@base64 | @base64d)
("aGk", "aGk=", "aA", "aA==", "") | @base64d
@base64 "x\(.metadata.name)y", @json "v=\(.spec.priority)", @uri "?q=\(.metadata.name)"
.metadata.name | format("json"), format("base64")
{b: 1, a: 2, c: 3, d: 4} | del(.b), (.e = 1), (. + {a: 0}), with_entries(.) | tojson

# Regular expressions
.metadata.name | test("^web-"), test("WEB"; "i"), test("w e b"; "x"), test(["B", "i"])
.metadata.labels.missing | test("a")
.spec.containers[]?.image | capture("^(?<repository>[^:@]+)(:(?<tag>[^@]+))?")
.spec.containers[]?.image | match("([a-z]+)(:(\\d))?"; "g") | [.offset, .length, .string, .captures]
.spec.containers[]?.image | sub(":.*$"; ""), sub("(?<host>[^/]+)/"; "\(.host)|"), gsub("[./]"; "_")
.spec.containers[]?.image | [scan("[a-z]+")], [scan("([a-z])(\\d)?")], [splits("[/:]")], split("[.]"; null)
.metadata.annotations["example.com/note"] | gsub("\\s+"; " "), (match("ß.") | .offset, .length)
.status.containerStatuses[]?.containerID | sub("^.*://"; "")[:12]
.metadata.labels | with_entries(select(.key | test("^app")))
"ab" | match("((a)|(b))+").captures | map(.offset)

# Numbers
[.status.containerStatuses[]?.restartCount] | add, min, max
[.status.containerStatuses[]?.restartCount] | add / length
.spec.terminationGracePeriodSeconds / 2 | ., tostring, "\(.)s", tojson
.spec.terminationGracePeriodSeconds / 60 | ., floor, ceil, round
.spec.terminationGracePeriodSeconds % 7, 5.9 % 2.1, -5 % 3
.spec.priority as $n | try (1 / $n) catch "no", try (1 % $n) catch "no"
.spec.priority + 1, -(.spec.priority // 1)
.spec.containers[]?.resources.limits.memory // "0Mi" | rtrimstr("Mi") | tonumber * 1024 * 1024 | tostring
pow(2; 10), (16 | sqrt), 1.5 * 2, 0.1 + 0.2, 1e3 + 0, 1 / 3 | ., tostring
[10, 20, 30] | .[4 / 2], .[4 | sqrt], .[:length / 2]
infinite, -infinite, nan, [nan] | ., tojson
[(1, 2) + (10, 20)], [(1, 2) * (3, 4)], [(8, 4) / (1, 2)], [(1, 2) - (3, 5)]
"-" * 3, 2 * "ab"

# Time
.metadata.creationTimestamp | fromdate, fromdateiso8601
.metadata.creationTimestamp | fromdate + 3600.5 | todate, strftime("%A %d %B %Y, %H:%M")
.metadata.creationTimestamp | strptime("%Y-%m-%dT%H:%M:%SZ") | ., mktime, todate
.metadata.creationTimestamp | fromdate | gmtime | ., mktime
.status.conditions // [] | max_by(.lastTransitionTime).type
now > (.metadata.creationTimestamp | fromdate)

# Arrays and objects
.spec.containers | map(.name) | sort, reverse, unique, first, last, nth(1)
.spec.containers | sort_by(.image, .name) | map(.name)
.spec.containers | group_by(.imagePullPolicy) | map(length)
.spec.containers | unique_by(.imagePullPolicy), min_by(.name) | tojson | length
.spec.containers | INDEX(.name) | map_values(.image)
INDEX(.status.containerStatuses[]?; .name) as $all | .spec.containers | JOIN($all; .name) | map(.[1].ready)
.spec.initContainers + .spec.containers | map(.name)
[.spec.containers[]?.name] - ["web"]
[.spec.containers[]?.args] | flatten, flatten(1), transpose
.spec.containers[0].env | from_entries
.metadata.labels + .metadata.annotations
.metadata * {labels: {new: "x"}} | .labels
.metadata.labels | with_entries(.key |= "label_" + .)
.metadata.labels | with_entries(.value += "!")
first(.spec.containers[]?.name), last(.spec.containers[]?.name), limit(1; .spec.containers[]?.name)
reduce .spec.containers[]? as $it ({}; .[$it.name] = $it.image)
reduce .spec.containers[]? as $it ({}; .images[$it.name].all += [$it.image])
reduce (1, 2) as $n (0; empty), reduce (1, 2) as $n (0; . + $n, 7)
foreach .spec.containers[]? as $it (0; . + 1; [., $it.name])
label $done | .spec.containers[]?.name | ., break $done
def image: .image | split(":")[0]; def each(f): [.spec.containers[]? | f]; each(image)
[range(3)], [range(1; 3)], [range(5; 0; -2)], [range(0; 1; 0.25)]
1 | [while(. < 9; . * 2)], until(. > 9; . * 2), [limit(3; recurse(. + 1))]
[[1, 2], [3, 4]] | [combinations], ([0, 1] | [combinations(2)])
[1, 3, 5] | bsearch(3), bsearch(4)
0 | strflocaltime("%Y") | length
try error({code: 1}) catch .code, try error("text") catch .

# Paths and assignment, as a JQPatch uses them
.metadata.labels.seen = "yes" | .metadata
.metadata.annotations["a/b"] = .metadata.name | .metadata
.metadata.labels += {seen: "yes"} | .metadata
.metadata.annotations.count |= (. // "0" | tonumber + 1 | tostring) | .metadata
.metadata.finalizers += ["a"] | .metadata
.metadata.finalizers -= ["example.com/hold"] | .metadata
.metadata.finalizers |= map(select(. != "example.com/hold")) | .metadata
.metadata.labels.app //= "none" | .metadata
.spec.priority += 1 | .spec.priority *= 4 | .spec.priority /= 2 | .spec.priority %= 7 | .spec.priority
.spec.containers[0].image = "new" | .spec.containers
.spec.tolerations[3].key = "k" | .spec.tolerations
.spec.containers[].imagePullPolicy = "Always" | .spec.containers
.spec.initContainers[]?.image |= "mirror/" + . | .spec | keys, .initContainers
(.spec.containers[]? | select(.name == "web") | .env) += [{name: "A"}] | .spec.containers
first(.spec.containers[]?).name = "first" | .spec.containers
(.metadata.labels.a, .metadata.labels.b) = (1, 2) | .metadata.labels
(.metadata.missing // .metadata.name) = "x" | .metadata
.spec.containers[1:] = [] | .spec.containers
.metadata.labels.app |= empty | .metadata
.metadata.name.first = 1
del(.status, .spec, .metadata.resourceVersion)
del(.metadata.annotations["example.com/config"]) | .metadata
del(.spec.containers[0, 7], .spec.volumes[1:]) | .spec
del(.status.conditions[]? | select(.status == "True")) | .status.conditions
del(.. | .lastProbeTime?) | .status
.metadata | walk(if type == "object" then del(.uid) else . end)
.metadata | (.. | strings) |= ascii_upcase
.metadata | [paths], [paths(type == "string")], [path(..)]
getpath(["metadata", "labels", "app"]), (setpath(["a", 1, "b"]; 1) | .a)
delpaths([["spec"], ["status"], ["metadata", "labels", "app"], ["a", "b"]])
path(.spec.containers[0].name), path(.a[1:2]), path(getpath(["a", "b"]))
.metadata | [tostream], fromstream(tostream), [1 | truncate_stream([[0], 1], [[1, 0], 2], [[1, 0]], [[1]])]
