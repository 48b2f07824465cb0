#!/usr/bin/env python3
"""A client of podwright's pods socket, with nothing but the standard library.

pods_client.py SOCKET             print each pod that comes, changes or goes
pods_client.py SOCKET KEY=VALUE   print whose it is, as in pid=4711 or ip=10.1.0.7
"""

import json
import socket
import sys
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlencode

Json = dict[str, Any]


class Pods(HTTPConnection):
    """One connection, which is kept open between lookups."""

    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.path)

    def get(self, target: str) -> HTTPResponse:
        try:
            self.request("GET", target)
            response = self.getresponse()
        except ConnectionError:
            # The server has restarted, or has closed the connection as idle.
            self.close()
            self.request("GET", target)
            response = self.getresponse()
        if response.status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise HTTPException(f"{response.status}: {response.read().decode()}")
        return response

    def lookup(self, **query: str | int) -> Json | None:
        """The pod and container that have a pid, cgroup, container, ip or log."""
        response = self.get("/v1/lookup?" + urlencode(query))
        answer: Json = json.load(response)
        return answer if response.status == HTTPStatus.OK else None

    def watch(self) -> Iterator[Json]:
        """An ADD of all the pods, and then each change. It takes the connection."""
        return map(json.loads, self.get("/v1/watch?view=compact"))


def main(arguments: list[str]) -> int | str | None:
    match arguments:
        case [path]:
            for update in Pods(path).watch():
                for pod in update["pods"]:
                    name = f"{pod['namespace']}/{pod['name']}"
                    print(update["op"], name, pod.get("phase"), flush=True)
            return "the server has stopped"
        case [path, question] if "=" in question:
            key, value = question.split("=", 1)
            found = Pods(path).lookup(**{key: value})
            if found is None:
                return "no pod has it"
            print(f"{found['namespace']}/{found['name']}", found["container"] or "-")
            return 0
        case _:
            return __doc__


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (OSError, HTTPException) as error:
        sys.exit(str(error))
