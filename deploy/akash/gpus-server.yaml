# Serves your own gpus.json to Akash's inventory operator, which asks for /devices/gpus.
# The table is the key "gpus" of the ConfigMap akash-gpus: see docs/akash.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: akash-gpus
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: akash-gpus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: akash-gpus
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: httpd
          image: busybox:1.37
          command: [busybox, httpd, -f, -p, "8080", -h, /www]
          readinessProbe:
            httpGet:
              path: /devices/gpus
              port: 8080
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: table
              mountPath: /www/devices
      volumes:
        - name: table
          configMap:
            name: akash-gpus
---
apiVersion: v1
kind: Service
metadata:
  name: akash-gpus
spec:
  selector:
    app.kubernetes.io/name: akash-gpus
  ports:
    - port: 80
      targetPort: 8080
