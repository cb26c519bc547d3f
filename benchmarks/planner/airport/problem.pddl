;; Model-written.
(define (problem turnaround-1)
  (:domain turnaround)
  (:objects ba212 kl87 - jet
            lm33 ei540 - turboprop
            stand1 stand2 stand3 stand4 - stand
            fuel-truck - tanker
            loader - belt-loader
            red-tug blue-tug - tug)
  (:init
    (parked ba212 stand1) (parked kl87 stand2) (parked lm33 stand3) (parked ei540 stand4)
    (at fuel-truck depot) (at blue-tug depot) (at red-tug depot) (at loader stand2)
    (passengers-aboard ba212) (door-open kl87) (door-open lm33) (cleaned lm33)
    (fuelled lm33) (grounded ei540) (out-of-service blue-tug))
  (:goal (and)))
