# Where jaq lacks a builtin of jq, or is stricter in a way that filters on pods run into.

# `.env | from_entries` relies on `name`.
def from_entries:
  reduce .[] as $entry ({};
    .[$entry | .key // .name // .Key // .Name | tostring] =
      ($entry | if has("value") then .value else .Value end));
def with_entries(f): to_entries | map(f) | from_entries;

# Kubernetes leaves out empty maps, so paths often lead through null.
def delpaths($paths):
  reduce ($paths | unique | reverse[]) as $path (.;
    if $path == [] then null
    elif getpath($path[:-1]) == null then .
    else getpath($path) |= empty end);
def del(f): delpaths([path(f)]);
def setpath($path; $value):
  if $path == [] then $value
  else $path[0] as $step
    | if $step | isnumber then (. // []) | . + [range(length; $step + 1) | null] else . // {} end
    | .[$step] |= setpath($path[1:]; $value)
  end;
def _ltrimstr($text): ltrimstr($text);
def _rtrimstr($text): rtrimstr($text);
def ltrimstr($text): if isstring then _ltrimstr($text) end;
def rtrimstr($text): if isstring then _rtrimstr($text) end;
def _join($separator): join($separator);
def join($separator): map(if . == null then "" end) | _join($separator);

def IN(candidates): . as $x | any(candidates; . == $x);
def IN(source; candidates): any(source; IN(candidates));
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def leaf_paths: paths(scalars);
def @csv: map(if isstring then "\"\(split("\"") | join("\"\""))\"" end) | join(",");
def @tsv:
  map(if isstring then gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r") end)
  | join("\t");
