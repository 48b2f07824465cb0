apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podwright-observe
  namespace: podwright
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podwright-observe
  updateStrategy:
    # No surge: two observers on a node would run each hook twice.
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podwright-observe
    spec:
      serviceAccountName: podwright-observe
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: observe
          # Built by scripts/image. Name your copy under `images` in a kustomization.
          image: podwright
          imagePullPolicy: IfNotPresent
          args:
            - observe
            - --listen=0.0.0.0:8080
            - --hooks-dir=/hooks
            - --node-config
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 5
          # The limits leave room for hooks, which run in this container.
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
            limits:
              cpu: 500m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: hooks
              mountPath: /hooks
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: hooks
          configMap:
            name: podwright-hooks
            optional: true
            defaultMode: 0755
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
