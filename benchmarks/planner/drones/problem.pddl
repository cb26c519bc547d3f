;; Model-written.
(define (problem drone-survey-1)
  (:domain drone-survey)
  (:objects hawk kestrel - drone
            t1 t2 t3 - turbine
            east-array west-array - array)
  (:init
    (at hawk base) (at kestrel t2) (airborne kestrel) (mounted camera kestrel)
    (has-payload kestrel) (in-store thermal-imager) (no-fly t3) (running t1) (running t3))
  (:goal (and)))
