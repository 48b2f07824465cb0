# What makes jaq agree with jq 1.7. These definitions themselves have jaq's meaning.

def _refuse: error("a value has the wrong type");
def _must(test): if test then . else _refuse end;
def _key(f): f | _must(isstring);
def _truncated: if isnumber then trunc | _whole end;
def _get($key):
  if $key | isstring then .[$key]
  elif $key | isnumber then _must(. == null or isarray) | .[$key | floor]
  elif $key | isarray then _must(isarray) | .[$key]
  else _must(($key | isobject) and (. == null or . < {} and ($key | has("start")))) | .[$key] end;
def _at(container; $key): container | _get($key);
def _try_at(container; $key): container | try _get($key);
def _slice($start; $stop):
  {start: ($start | if isnumber then floor end), "end": ($stop | if isnumber then ceil end)};
def _last(f): [f][-1];

# Text

def tostring: if isstring then . else tojson end;
def tonumber: if isnumber then . else _number end;
def @text: tostring;
def @json: tojson;
def @html: tostring | escape_html;
def @uri: tostring | encode_uri;
def @base64: tostring | encode_base64;
def @base64d: tostring | (split("=")[0] // "") | . + "==="[:3 - (length + 3) % 4] | decode_base64;
def _row(text; $separator):
  _must(isarray) | map(if isstring then text elif . == null then "" else _must(. < []) | tojson end)
  | join($separator);
def _replace($old; $new): split($old) | join($new);
def @csv: _row("\"\(_replace("\""; "\"\""))\""; ",");
def @tsv:
  _row(_replace("\\"; "\\\\") | _replace("\t"; "\\t") | _replace("\n"; "\\n") | _replace("\r"; "\\r"); "\t");
def @sh:
  [if isarray then .[] end | if isstring then "'\(escape_sh)'" else _must(. < []) | tojson end] | join(" ");
def format($name):
  if $name == "text" then @text elif $name == "json" then @json elif $name == "html" then @html
  elif $name == "uri" then @uri elif $name == "csv" then @csv elif $name == "tsv" then @tsv
  elif $name == "sh" then @sh elif $name == "base64" then @base64 elif $name == "base64d" then @base64d
  else _refuse end;
def join($separator):
  reduce (.[] | if . == null then "" else _must(. < []) | tostring end) as $text (null;
    if . == null then $text else . + $separator + $text end) // "";
def _ltrimstr($text): ltrimstr($text);
def _rtrimstr($text): rtrimstr($text);
def ltrimstr($text): if isstring and ($text | isstring) then _ltrimstr($text) end;
def rtrimstr($text): if isstring and ($text | isstring) then _rtrimstr($text) end;
def trimstr($text): ltrimstr($text) | rtrimstr($text);
def _implode: implode;
def implode: _must(isarray) | map(_truncated) | _implode;

# Regular expressions

def match($pattern; $flags): _matches($pattern; $flags)[];
def match($given): if $given | isarray then match($given[0]; $given[1]) else match($given; null) end;
def test($pattern; $flags): _matches($pattern; $flags) != [];
def test($given): [match($given)] != [];
def _named: reduce (.captures[] | select(.name)) as $group ({}; .[$group.name] = $group.string);
def capture($pattern; $flags): match($pattern; $flags) | _named;
def capture($given): match($given) | _named;
def scan($pattern; $flags):
  match($pattern; $flags + "g") | if .captures == [] then .string else [.captures[].string] end;
def scan($pattern): scan($pattern; null);
def splits($pattern; $flags):
  . as $text | foreach (match($pattern; $flags + "g"), null) as $match ([0, 0, 0];
    [.[2], $match.offset, $match.offset + $match.length]; $text[.[0]:.[1]]);
def splits($pattern): splits($pattern; null);
def split($pattern; $flags): [splits($pattern; $flags)];
def sub($pattern; replacement; $flags):
  . as $text | reduce match($pattern; $flags) as $match (["", 0];
    [.[0] + $text[.[1]:$match.offset] + ($match | _named | replacement), $match.offset + $match.length])
  | .[0] + $text[.[1]:];
def sub($pattern; replacement): sub($pattern; replacement; null);
def gsub($pattern; replacement; $flags): sub($pattern; replacement; $flags + "g");
def gsub($pattern; replacement): sub($pattern; replacement; "g");

# Paths. Kubernetes leaves out empty maps, so they often lead through null.

def getpath($path): reduce ($path | _must(isarray)[]) as $step (.; _get($step));
def setpath($path; $value):
  def room($step):
    if $step | isstring then if . == null then {} end
    else (if . == null then [] end) | _must(isarray)
      | if $step | isnumber then . + [range(length; $step + 1) | null] end
    end;
  def from($at):
    if $at == ($path | length) then $value
    else ($path[$at] | _whole) as $step | room($step) | .[$step] |= from($at + 1) end;
  ($path | _must(isarray)) as $_ | from(0);
def delpaths($paths):
  def without($step):
    if isobject then _without(_key($step))
    elif ($step | isnumber) and .[$step] == null and ($step >= length or $step < -length) then .
    else _must(isarray) | .[$step] |= empty end;
  reduce ($paths | unique | reverse[] | _must(isarray)) as $path (.;
    if $path == [] then null
    else getpath($path[:-1]) as $parent
      | if $parent != null then setpath($path[:-1]; $parent | without($path[-1])) end
    end);
def del(f): delpaths([path(f)]);
def pick(f): . as $whole | reduce path(f) as $path (null; setpath($path; $whole | getpath($path)));
def leaf_paths: paths(scalars);
def _assign(target; $value): reduce path(target) as $path (.; setpath($path; $value));
def _update(target; f):
  reduce path(target) as $path ({value: ., gone: []};
    [first(.value | getpath($path) | f)] as $new
    | if $new == [] then .gone += [$path] else .value |= setpath($path; $new[0]) end)
  | .gone as $gone | .value | delpaths($gone);
def _default(target; $value): _update(target; . // $value);
def map_values(f): .[] |= first(f);
def walk(f): def visit: if isobject then map_values(visit) elif isarray then map(visit) end | f; visit;
def tostream:
  def from($path):
    if . < [] or length == 0 then [$path, .]
    else (keys_unsorted[] as $key | .[$key] | from($path + [$key])), [$path + [keys_unsorted[-1]]] end;
  from([]);
def fromstream(events):
  foreach events as $event ({};
    if .done then {} end
    | if $event | length == 2
      then {value: (.value | setpath($event[0]; $event[1])), done: ($event[0] == [])}
      else .done = ($event[0] | length == 1) end;
    select(.done).value);
def truncate_stream(events):
  . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# Arithmetic. With several outputs on both sides, the left varies fastest.

def _times($factor):
  def repeated($count): if $count < 0 then null elif $count < 1 then "" else . * ($count | floor) end;
  if isstring and ($factor | isnumber) then repeated($factor)
  elif isnumber and ($factor | isstring) then . as $count | $factor | repeated($count)
  else . * $factor end;
def _over($divisor): if $divisor == 0 then error("division by zero") else . / $divisor | _whole end;
def _remainder($divisor): _truncated % ($divisor | _truncated);
def _add(left; $right): left + $right;
def _subtract(left; $right): left - $right;
def _multiply(left; $right): left | _times($right);
def _divide(left; $right): left | _over($right);
def _modulo(left; $right): left | _remainder($right);
def _add_to(target; $value): _update(target; . + $value);
def _subtract_from(target; $value): _update(target; . - $value);
def _multiply_by(target; $value): _update(target; _times($value));
def _divide_by(target; $value): _update(target; _over($value));
def _modulo_by(target; $value): _update(target; _remainder($value));
def nearbyint: rint;
def gamma: lgamma;
def _ldexp($x; $exponent): ldexp($x; $exponent);
def ldexp($x; $exponent): _ldexp($x; $exponent | _truncated);
def scalbln($x; $exponent): ldexp($x; $exponent);

# Arrays and objects

def _indices($part): indices($part);
def indices($part): if . == null or isobject then _get($part) else _indices($part) end;
def index($part): indices($part)[0];
def rindex($part): indices($part)[-1];
def _has($key): has($key);
def has($key):
  if . == null then false
  elif isobject then _has(_key($key))
  else _must(isarray) | ($key | _must(isnumber) | _truncated) as $at | $at >= 0 and $at < length end;
def in(container): . as $key | container | has($key);
def _contains($part): contains($part);
def contains($part): _must(type == ($part | type)) | _contains($part);
def inside(whole): . as $part | whole | contains($part);
def _reverse: reverse;
def reverse: if length == 0 then [] else _reverse end;
def flatten($depth):
  def within($depth): .[] | if isarray and $depth != 0 then within($depth - 1) end;
  _must($depth >= 0) | [within($depth)];
def flatten: flatten(infinite);
def transpose: . as $rows | [range(map(length) | max // 0) as $at | [_at($rows[]; $at)]];
def last(f): _last(f);
def nth($at): _get($at);
def first: _get(0);
def last: _get(-1);
def nth($at; f): _must($at >= 0) | first(skip($at; f));
# `.env | from_entries` relies on `name`.
def from_entries:
  reduce .[] as $entry ({};
    .[_key($entry | .key // .Key // .name // .Name)] =
      ($entry | if has("value") then .value else .Value end));
def with_entries(f): to_entries | map(f) | from_entries;
def IN(candidates): . as $x | any(candidates; . == $x);
def IN(source; candidates): any(source == candidates; .);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key; f): rows | [., _at($index; key)] | f;
def JOIN($index; rows; key): JOIN($index; rows; key; .);
def JOIN($index; key): [JOIN($index; .[]; key)];

# Time

def todate: strftime("%Y-%m-%dT%H:%M:%SZ");
def todateiso8601: todate;
