# Labels each pod of `app=web` with whether it serves /idle. Needs the overlay deploy/markers.
apiVersion: podwright.io/v1alpha1
kind: PodProbeMarker
metadata:
  name: idle
spec:
  selector:
    matchLabels:
      app: web
  probes:
    - name: idle
      containerName: main
      probe:
        httpGet:
          path: /idle
          port: 8080
      podConditionType: example.com/Idle
      markerPolicy:
        - state: Succeeded
          labels:
            example.com/idle: "true"
        - state: Failed
          labels:
            example.com/idle: "false"
