openapi: 3.1.0
info:
  title: kpssh power
  version: "1"
  description: Wakes, sleeps and parks the hosts of one segment. No request needs a body.
security:
  - token: []
paths:
  /v1/hosts:
    get:
      operationId: listHosts
      summary: List the hosts.
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                properties:
                  hosts: {type: array, items: {$ref: "#/components/schemas/Host"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/hosts/{name}:
    get:
      operationId: getHost
      summary: Show one host.
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: The host.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Host"}
        default: {$ref: "#/components/responses/Error"}
  /v1/hosts/{name}/wake:
    post:
      operationId: wake
      summary: Power the host on, and keep it on until auto.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
      responses: &acted
        "200": {$ref: "#/components/responses/Done"}
        "202": {$ref: "#/components/responses/Accepted"}
        "409": {$ref: "#/components/responses/Failed"}
        "504": {$ref: "#/components/responses/StillPending"}
        default: {$ref: "#/components/responses/Error"}
  /v1/hosts/{name}/sleep:
    post:
      operationId: sleep
      summary: Drain, halt and power off the host, and keep it off until auto.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
        - name: force
          in: query
          description: Wait for no drain, and cut even if the host cannot be halted.
          schema: {type: boolean, default: false}
      responses: *acted
  /v1/hosts/{name}/cycle:
    post:
      operationId: cycle
      summary: Drain and halt the host, then switch it off and on, once.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
      responses: *acted
  /v1/hosts/{name}/auto:
    post:
      operationId: auto
      summary: Give the host back to its policy.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
      responses: *acted
  /v1/hosts/{name}/park:
    post:
      operationId: park
      summary: Drain the host and take it out of the pool. Needs no spec.power.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
        - name: halt
          in: query
          description: Also halt it, so that the caller may cut its power after a 200. Needs wait.
          schema: {type: boolean, default: false}
        - name: grace
          in: query
          description: With halt, how long the host must stay silent.
          schema: {type: string, default: 30s}
      responses: *acted
  /v1/hosts/{name}/unpark:
    post:
      operationId: unpark
      summary: Put a host that a hook parked back in the pool. Needs no spec.power.
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/reason"
      responses: *acted
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}}
    wait:
      name: wait
      in: query
      description: Answer once it is done, or after this long (30m at most; 10m if empty).
      schema: {type: string, examples: [90s, 5m]}
    reason:
      name: reason
      in: query
      description: Why. It is recorded beside the token's name.
      schema: {type: string, maxLength: 200}
  responses:
    Done:
      description: It is done.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Outcome"}
    Accepted:
      description: The request is recorded.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Outcome"}
    Failed:
      description: It failed, or does not apply to this host.
      content:
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/Outcome"
              - $ref: "#/components/schemas/Error"
    StillPending:
      description: The wait ran out. The request still stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Outcome"}
    Error:
      description: 400 bad query, 401 bad token, 403 not allowed for this token, 404 no such host, 413 body over 4 KiB, 429 too fast, 503 no cluster.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
  schemas:
    Host:
      type: object
      properties:
        name: {type: string}
        state: {enum: [Pending, Available, Claimed, InUse, Leaving, Unhealthy, Maintenance]}
        claim: {type: [string, "null"]}
        parkedBy: {type: [string, "null"], description: "The owner of the highest-ranking park, such as manual, hook or power, and its reason."}
        request: {type: [string, "null"]}
        requestedBy: {type: [string, "null"], description: The Kubernetes user or the token that made the request.}
        policy: {enum: [Manual, OnDemand, Scheduled, null]}
        power:
          type: [object, "null"]
          properties:
            state: {enum: ["On", Parking, Halting, "Off", Booting, Failed, Unknown]}
            reason: {type: string}
            message: {type: string}
    Outcome:
      type: object
      required: [result, message, host]
      properties:
        result: {enum: [pending, done, failed]}
        message: {type: string}
        host: {$ref: "#/components/schemas/Host"}
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}
